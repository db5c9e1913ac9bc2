//! The classes of regression models, which `fit` takes.

use std::fmt::Debug;
use std::sync::Arc;

use super::design::{PlanRequest, RegressionData, Responses};
use super::linear::Sharing;
use super::response::ResponseKind;
use super::system::{PlainFamily, Specification};
use super::{GlmFamily, LinkFunction, Markov, Mixed, Penalty, RegressionModel, Single};
use crate::data::Observations;
use crate::family::Estimable;
use crate::fitting::{Initializer, create_strategy_start};
use crate::numeric::{Real, SeededRng};
use crate::{Error, ErrorKind, Result};

/// The generalized linear models of a family of responses, on the columns that a formula names.
///
/// ```
/// use goal::prelude::*;
///
/// let csv = "deaths,total,arm\n3,39,control\n14,116,control\n3,38,treated\n7,114,treated";
/// # #[cfg(feature = "csv")] {
/// let frame = Csv::parse(csv, ',')?.table()?;
/// let fit = Glm::of(Binomial::successes_and_trials(), "deaths ~ arm + trials(total)").fit(&frame)?;
/// let odds_ratio = fit.model.coefficient("arm[treated]")?.exp();
/// assert_relative_eq!(odds_ratio, (10.0 / 142.0) / (17.0 / 138.0), epsilon = 1e-6);
/// # }
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[doc(
    alias = "lm",
    alias = "OLS",
    alias = "LinearRegression",
    alias = "LogisticRegression",
    alias = "PoissonRegressor"
)]
pub struct Glm<F> {
    pub(super) family: F,
    pub(super) formula: String,
    pub(super) link: Option<LinkFunction>,
    pub(super) penalty: Option<Penalty>,
    pub(super) shared_terms: Option<String>,
    pub(super) shares_dispersion: bool,
}

impl<F: GlmFamily> Glm<F> {
    /// The models of `formula`, such as `"y ~ x + group"`. The columns of a table without names are `x0`, `x1` and
    /// so on.
    pub fn of(family: F, formula: impl Into<String>) -> Self {
        Self {
            family,
            formula: formula.into(),
            link: None,
            penalty: None,
            shared_terms: None,
            shares_dispersion: false,
        }
    }

    /// The same with another link than the family's default.
    #[must_use]
    pub fn with_link(self, link: LinkFunction) -> Self {
        Self { link: Some(link), ..self }
    }

    /// The same with a penalty on the coefficients. [`select_penalty`](Self::select_penalty) chooses one.
    #[must_use]
    pub fn with_penalty(self, penalty: Penalty) -> Self {
        Self { penalty: Some(penalty), ..self }
    }

    /// The same, where the components of a mixture or a chain share the coefficients of `terms`, such as
    /// `"dose + sex"`. `"1"` is the intercept, and `"."` is every other term.
    #[must_use]
    pub fn with_shared_terms(self, terms: impl Into<String>) -> Self {
        Self { shared_terms: Some(terms.into()), ..self }
    }

    /// The same, where the components of a mixture or a chain share their variance and any other shape.
    #[must_use]
    #[doc(alias = "shared_variance")]
    pub fn with_shared_dispersion(self) -> Self {
        Self { shares_dispersion: true, ..self }
    }
}

/// A component of a [`GlmMixture`] or a state of a [`GlmHmm`]: a [`Glm`], or any family, which then has no inputs.
#[diagnostic::on_unimplemented(message = "`{Self}` is neither a `Glm` nor a family")]
pub trait Component: Clone + Debug + Send + Sync + 'static {
    #[doc(hidden)]
    fn specify(&self) -> Result<Specification>;
}

impl<F: Estimable> Component for F {
    fn specify(&self) -> Result<Specification> {
        self.validate()?;
        Ok(Specification {
            responses: self.describe_responses(),
            sharing: Sharing::default(),
            plain_family: Some(Arc::new(self.clone())),
        })
    }
}

impl<F: GlmFamily> Component for Glm<F> {
    fn specify(&self) -> Result<Specification> {
        let set_link =
            |kind: ResponseKind| ResponseKind { link: self.link.unwrap_or(kind.link), ..kind };
        let kinds = self.family.list_kinds()?.into_iter().map(set_link).collect();
        self.penalty.map_or(Ok(()), Penalty::validate)?;
        Ok(Specification {
            responses: Responses::Regressed {
                formula: self.formula.clone(),
                shared_terms: self.shared_terms.clone(),
                kinds,
            },
            sharing: Sharing {
                shares_shapes: self.shares_dispersion,
                penalty: self.penalty.filter(|penalty| penalty.strength > 0.0),
            },
            plain_family: None,
        })
    }
}

/// The mixtures whose components or weights depend on inputs: mixtures of regressions, latent class regression and
/// mixtures of experts.
///
/// ```
/// use goal::prelude::*;
///
/// let mut rng = seeded(0);
/// let rows = (0..400).map(|row| {
///     let (x, noise) = (rng.random_range(0.0..10.0), rng.random_range(-0.5..0.5));
///     [if row % 4 == 0 { 20.0 + 2.0 * x } else { -x } + noise, x]
/// });
/// let frame = Frame::new(["y", "x"], &Vec::from_iter(rows))?;
///
/// let fit = GlmMixture::of(Glm::of(Normal, "y ~ x"), 2).fit(&frame)?;
/// assert_relative_eq!(fit.model.parameter("component[1].coefficient[x]")?, 2.0, epsilon = 0.05);
/// assert_relative_eq!(fit.model.parameter("component[1].weight")?, 0.25, epsilon = 1e-6);
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[doc(alias = "flexmix", alias = "regmixEM", alias = "MixtureOfExperts")]
pub struct GlmMixture<C> {
    component: C,
    request: PlanRequest,
}

impl<C: Component> GlmMixture<C> {
    /// The mixtures of `count` components, with constant weights.
    pub fn of(component: C, count: usize) -> Self {
        Self { component, request: PlanRequest::new(count) }
    }

    /// The same with weights that are multinomial-logistic in `terms`, such as `"age + sex"`, against component 0.
    #[must_use]
    #[doc(alias = "concomitant")]
    pub fn with_weight_inputs(mut self, terms: impl Into<String>) -> Self {
        self.request.weight_inputs = Some(terms.into());
        self
    }

    /// The same, where the rows that have one value in `column` share a component, whose weight enters once.
    #[must_use]
    pub fn with_groups(mut self, column: impl Into<String>) -> Self {
        self.request.groups = Some(column.into());
        self
    }

    /// The same, where `column` has the component of each row, and is missing where that is unknown. It holds
    /// indices from 0, or labels, whose order is that of the components.
    #[must_use]
    #[doc(alias = "semi_supervised")]
    pub fn with_labels(mut self, column: impl Into<String>) -> Self {
        self.request.labels = Some(column.into());
        self
    }
}

/// The hidden Markov models whose emissions, transitions or first state depend on inputs. With lags in the formula
/// they are autoregressive.
///
/// ```
/// use goal::prelude::*;
///
/// let (mut rng, mut y) = (seeded(0), 0.0);
/// let series = (0..2000).map(|step| {
///     y = if step / 100 % 2 == 0 { -0.5 * y } else { 1.0 + 0.8 * y } + rng.random_range(-0.5..0.5);
///     y
/// });
/// let frame = Frame::new(["y"], &Vec::from_iter(series))?;
///
/// let fit = GlmHmm::of(Glm::of(Normal, "y ~ lag(y, 1)"), 2).fit(&frame)?;
/// assert_relative_eq!(fit.model.parameter("state[1].coefficient[lag(y,1)]")?, 0.8, epsilon = 0.03);
/// assert_eq!(fit.model.viterbi(&frame)?.states[150], 1);
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[doc(alias = "MarkovRegression", alias = "depmix", alias = "ARHMM", alias = "InputOutputHmm")]
pub struct GlmHmm<C> {
    component: C,
    request: PlanRequest,
}

impl<C: Component> GlmHmm<C> {
    /// The models with `count` states and constant transitions. The first state is fitted as in an
    /// [`Hmm`](crate::hmm::Hmm::of).
    pub fn of(state: C, count: usize) -> Self {
        Self {
            component: state,
            request: PlanRequest { is_series: true, ..PlanRequest::new(count) },
        }
    }

    /// Those that begin in their chain's stationary distribution.
    #[must_use]
    pub fn stationary(mut self) -> Self {
        self.request.is_stationary = true;
        self
    }

    /// The same, where each row of the transition matrix is multinomial-logistic in `terms`, against state 0. A
    /// step's inputs act on the transition into it.
    #[must_use]
    pub fn with_transition_inputs(mut self, terms: impl Into<String>) -> Self {
        self.request.transition_inputs = Some(terms.into());
        self
    }

    /// The same, where the first state of each sequence is multinomial-logistic in `terms`, against state 0.
    #[must_use]
    pub fn with_initial_inputs(mut self, terms: impl Into<String>) -> Self {
        self.request.weight_inputs = Some(terms.into());
        self
    }

    /// The same, where `column` has the state of each step, as in [`GlmMixture::with_labels`].
    #[must_use]
    pub fn with_labels(mut self, column: impl Into<String>) -> Self {
        self.request.labels = Some(column.into());
        self
    }
}

macro_rules! impl_initializer {
    ($([$($generics:tt)*] $class:ty => $component:ty, $latent:ty: |$this:ident| $parts:expr, $group_column:expr;)*) => {$(
        impl<$($generics)*> Initializer for $class {
            type Model<T: Real> = RegressionModel<$component, $latent>;
            const MAY_HAVE_INPUTS: bool = false;
            const TEMPLATE_NEEDS_DATA: bool = true;

            fn get_group_column(&self) -> Option<&str> {
                let get_column: fn(&Self) -> Option<&str> = $group_column;
                get_column(self)
            }

            fn create_template<T: Real>(&self, _: usize) -> Result<Self::Model<T>> {
                let reason = "a regression takes its levels and knots from its data, which a stream or a cluster \
                              cannot supply first: fit a sample, and then call `online_em` or `refit_chunks`";
                Err(Error::new(ErrorKind::Unsupported, reason))
            }

            fn create_template_for<T: Real>(&self, data: &(impl Observations + ?Sized)) -> Result<Self::Model<T>> {
                let $this = self;
                let (component, request) = $parts;
                RegressionModel::create_template(component, request, data)
            }

            fn create_start<T: Real>(&self, template: &Self::Model<T>, data: &RegressionData<'_>, rng: &mut SeededRng) -> Result<Vec<f64>> {
                create_strategy_start(template, data, rng)
            }
        }
    )*};
}

impl_initializer! {
    [F: GlmFamily] Glm<F> => Glm<F>, Single: |glm| (glm.clone(), PlanRequest::new(1)), |_| None;
    [C: Component] GlmMixture<C> => C, Mixed: |class| (class.component.clone(), class.request.clone()),
        |class| class.request.groups.as_deref();
    [C: Component] GlmHmm<C> => C, Markov: |class| (class.component.clone(), class.request.clone()), |_| None;
}
