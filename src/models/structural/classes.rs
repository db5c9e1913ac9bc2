//! The classes of structural and ARIMA models, which `fit` takes.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::data::StructuralData;
use super::forward::{ForwardPass, Likelihoods, SequenceInputs};
use super::structure::{CoordinateKind, Structure};
use super::terms::{Term, validate_terms};
use super::{ArimaOrder, StructuralModel};
use crate::data::{Observations, quote_list};
use crate::distributions::Normal;
use crate::error::require_non_negative;
use crate::fitting::{Initializer, LatentModel, create_strategy_start};
use crate::numeric::linalg::add_scaled;
use crate::numeric::{Real, SeededRng};
use crate::regression::{Density, Glm, GlmFamily, LinearPredictor};
use crate::{Error, ErrorKind, Result};

/// The structural models of a series: its linear predictor is a regression plus the parts that are added here.
///
/// A normal response is that predictor plus white noise. A level, a slope and seasons start diffuse, so the
/// log-likelihood is conditional on the first steps, one for each of their states.
///
/// ```
/// use goal::prelude::*;
///
/// let rows = [[9, 0], [12, 0], [8, 0], [14, 0], [11, 0], [13, 0], [5, 1], [6, 1], [4, 1], [7, 1], [5, 1]];
/// let frame = Frame::new(["crashes", "law"], &rows)?;
/// let fit = Structural::of(Poisson, "crashes ~ law").level().fit(&frame)?;
/// assert_relative_eq!(fit.model.coefficient("law")?.exp(), 0.48, epsilon = 0.02);
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[doc(alias = "UnobservedComponents", alias = "StructTS", alias = "BSM", alias = "KFAS")]
pub struct Structural<F = Normal> {
    family: F,
    formula: Option<String>,
    terms: Vec<Term>,
    has_noise: bool,
    fixed_variances: Vec<(String, f64)>,
}

impl Structural {
    /// The models of one normal column, with no parts yet.
    pub fn new() -> Self {
        Self::with_family(Normal)
    }
}

impl Default for Structural {
    fn default() -> Self {
        Self::new()
    }
}

impl<F: GlmFamily> Structural<F> {
    /// The models of one column from `family`, with no parts yet.
    pub fn with_family(family: F) -> Self {
        Self {
            family,
            formula: None,
            terms: Vec::new(),
            has_noise: true,
            fixed_variances: Vec::new(),
        }
    }

    /// The models of the response of `formula`, such as `"crashes ~ law + exposure(distance)"`, with no parts yet.
    /// The formula is that of a [`Glm`], without lags.
    pub fn of(family: F, formula: impl Into<String>) -> Self {
        Self { formula: Some(formula.into()), ..Self::with_family(family) }
    }

    fn add_term(mut self, term: Term) -> Self {
        self.terms.push(term);
        self
    }

    fn add_trend(mut self, needs_slope: bool) -> Self {
        match self.terms.first_mut() {
            Some(Term::Trend { has_slope }) => *has_slope |= needs_slope,
            _ => self.terms.insert(0, Term::Trend { has_slope: needs_slope }),
        }
        self
    }

    /// Adds a level that follows a random walk. It takes the place of the intercept.
    #[must_use]
    pub fn level(self) -> Self {
        self.add_trend(false)
    }

    /// Adds a level, and a slope that follows a random walk and is added to the level at each step.
    #[must_use]
    #[doc(alias = "trend")]
    pub fn slope(self) -> Self {
        self.add_trend(true)
    }

    /// Adds an effect for each of `period` steps. Any `period` consecutive effects sum to white noise.
    #[must_use]
    #[doc(alias = "dummy")]
    pub fn seasonal(self, period: usize) -> Self {
        self.add_term(Term::Dummies { period })
    }

    /// Adds a season as its first `count` harmonics, whose amplitudes follow random walks with one variance. The
    /// `period` need not be whole, as in 365.25.
    #[must_use]
    #[doc(alias = "trigonometric", alias = "freq_seasonal", alias = "fourier")]
    pub fn harmonics(self, period: f64, count: usize) -> Self {
        self.add_term(Term::Harmonics { period, count })
    }

    /// Adds a damped stochastic cycle, whose period is fitted within `periods`, in steps.
    #[must_use]
    pub fn cycle(self, periods: RangeInclusive<f64>) -> Self {
        self.add_term(Term::Cycle { periods: periods.into_inner().into() })
    }

    /// Adds a stationary autoregression of this `order`.
    #[must_use]
    pub fn autoregression(self, order: usize) -> Self {
        self.add_term(Term::Arima(ArimaOrder { autoregressive: order, ..ArimaOrder::default() }))
    }

    /// Fixes the variance with this `name`, such as `slope_variance`, at `value`. Zero makes a part deterministic.
    #[must_use]
    #[doc(alias = "holding")]
    pub fn with_variance(mut self, name: impl Into<String>, value: f64) -> Self {
        self.fixed_variances.push((name.into(), value));
        self
    }

    fn create_model(&self, data: &(impl Observations + ?Sized)) -> Result<StructuralModel<F>> {
        validate_terms(&self.terms)?;
        let formula = self
            .formula
            .clone()
            .map_or_else(|| LinearPredictor::<F>::create_constant_formula(data), Ok)?;
        // A design needs a column, so a formula with no term gets an intercept that is fixed at zero.
        let bare_response = formula
            .rsplit_once('~')
            .filter(|sides| matches!(&*sides.1.replace(' ', ""), "0" | "-1"))
            .map(|sides| sides.0);
        let (is_zero, formula) = (
            bare_response.is_some(),
            bare_response.map_or(formula.clone(), |response| format!("{response}~ 1")),
        );
        let predictor = LinearPredictor::new(Glm::of(self.family.clone(), formula), data)?;
        let has_noise = self.has_noise && matches!(predictor.kind().density, Density::Normal);
        let terms =
            has_noise.then_some(Term::Noise).into_iter().chain(self.terms.clone()).collect();
        let structure = Structure::new(terms, predictor.kind().clone(), predictor.width());
        let get_default = |kind: &CoordinateKind| f64::from(*kind == CoordinateKind::Variance);
        let mut p: Vec<f64> = structure.coordinate_kinds.iter().map(get_default).collect();
        let regression_count = structure.get_shape_range().end;
        p[..regression_count].copy_from_slice(&predictor.get_constant_start()[..regression_count]);
        let mut model = StructuralModel { predictor, structure: Arc::new(structure), p };
        for index in find_absorbed_coefficients(&model, &model.bind(data)?)?
            .into_iter()
            .chain(is_zero.then_some(0))
        {
            (model.p[index], Arc::make_mut(&mut model.structure).is_free[index]) = (0.0, false);
        }
        for (name, value) in &self.fixed_variances {
            require_non_negative(name, *value)?;
            let index = find_variance(&model, name)?;
            (model.p[index], Arc::make_mut(&mut model.structure).is_free[index]) = (*value, false);
        }
        Ok(model)
    }
}

/// The index of the coordinate of the variance with this `name`.
fn find_variance(model: &StructuralModel<impl GlmFamily>, name: &str) -> Result<usize> {
    // The parts' parameters are listed last, in the order of their coordinates.
    let quantities = model.parameters();
    let get_name = |index: usize| quantities[quantities.len() + index - model.p.len()].full_name();
    model.structure.iter_variances().find(|&index| get_name(index) == name).ok_or_else(|| {
        let names = quote_list(&Vec::from_iter(model.structure.iter_variances().map(get_name)));
        Error::new(
            ErrorKind::InvalidParameter,
            format!("no variance is named {name:?}; there are {names}"),
        )
    })
}

/// The coefficients whose columns the diffuse states and the earlier columns determine, such as an intercept beside a
/// level. They are found by least squares on the system without noise in its state.
fn find_absorbed_coefficients(
    model: &StructuralModel<impl GlmFamily>,
    data: &StructuralData<'_>,
) -> Result<Vec<usize>> {
    const MIN_PIVOT: f64 = 1e-10;
    let (count, mut system) =
        (model.structure.coefficient_count, model.structure.create_system(&model.p)?);
    if system.diffuse_states.is_empty() {
        return Ok(Vec::new());
    }
    let has_differences = model.order().is_some_and(|order| order.count_integration_states() > 0);
    let has_level = has_differences
        || matches!(
            model.structure.terms.iter().find(|term| **term != Term::Noise),
            Some(Term::Trend { .. })
        );
    if has_level && count == 1 && model.predictor.find_intercept().is_some() {
        return Ok(vec![0]);
    }
    (system.noise, system.initial) =
        (Vec::new(), system.diffuse_states.iter().map(|&state| (state, state, 1.0)).collect());
    let mut information = vec![0.0; count * count];
    for sequence in &data.sequences {
        let responses: Vec<f64> =
            data.rows.responses[sequence.rows.clone()].iter().map(|y| 0.0 * y).collect();
        let inputs = SequenceInputs {
            likelihoods: Likelihoods::Normal { responses: &responses, variance: 1.0 },
            known_terms: &vec![0.0; responses.len()],
            design: Some((&data.rows, sequence.rows.start)),
            probes: &[],
        };
        add_scaled(
            &mut information,
            1.0,
            &ForwardPass::new(&system, inputs)?.coefficient_information,
        );
    }
    // Each column of the basis has a mean square near 1.
    let (min_pivot, mut absorbed) = (MIN_PIVOT * data.table.total_weight(), Vec::new());
    for k in 0..count {
        let (pivot, later_rows) = information[k * count..].split_at_mut(count);
        if pivot[k] <= min_pivot {
            absorbed.push(k);
            continue;
        }
        later_rows
            .chunks_exact_mut(count)
            .for_each(|row| add_scaled(row, -row[k] / pivot[k], pivot));
    }
    Ok(absorbed)
}

/// The seasonal ARIMA models of one order, fitted by their exact likelihood:
///
/// `φ(B) Φ(Bˢ) (1 - B)ᵈ (1 - Bˢ)ᴰ (yₜ - xₜ·β) = θ(B) Θ(Bˢ) εₜ`,
///
/// with `φ(B) = 1 - φ₁B - …` and `θ(B) = 1 + θ₁B + …`. The intercept is the mean, and differences remove it.
///
/// ```
/// use goal::prelude::*;
///
/// let mut rng = seeded(0);
/// let walk = Vec::from_iter((0..300).scan(0.0, |level, _| {
///     *level += rng.random_range(-1.0..1.0);
///     Some(*level + rng.random_range(-1.0..1.0))
/// }));
/// let fit = Arima::new(0, 1, 1).fit(&walk)?;
/// assert_relative_eq!(fit.model.parameter("ma[1]")?, -0.38, epsilon = 0.15);
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[doc(alias = "SARIMAX", alias = "SARIMA", alias = "ARMA")]
pub struct Arima {
    pub(super) order: ArimaOrder,
    pub(super) formula: Option<String>,
}

impl Arima {
    /// The models of one column with `p` autoregressive coefficients, `d` differences and `q` moving-average
    /// coefficients.
    pub fn new(p: usize, d: usize, q: usize) -> Self {
        let order = ArimaOrder {
            autoregressive: p,
            differences: d,
            moving_average: q,
            ..ArimaOrder::default()
        };
        Self { order, formula: None }
    }

    /// The same with the seasonal orders `p`, `d` and `q`, at lags that are multiples of `period`.
    #[must_use]
    pub fn seasonal(mut self, p: usize, d: usize, q: usize, period: usize) -> Self {
        self.order = ArimaOrder {
            seasonal_autoregressive: p,
            seasonal_differences: d,
            seasonal_moving_average: q,
            period,
            ..self.order
        };
        self
    }

    /// The regression `formula`, such as `"sales ~ price"`, with these errors. `"sales ~ 0"` has no mean.
    #[must_use]
    #[doc(alias = "exog", alias = "xreg")]
    pub fn with_formula(self, formula: impl Into<String>) -> Self {
        Self { formula: Some(formula.into()), ..self }
    }

    pub(super) fn create_model(
        &self,
        data: &(impl Observations + ?Sized),
    ) -> Result<StructuralModel> {
        Structural { formula: self.formula.clone(), has_noise: false, ..Structural::new() }
            .add_term(Term::Arima(self.order))
            .create_model(data)
    }
}

macro_rules! impl_initializer {
    ($([$($generics:tt)*] $class:ty => $family:ty;)*) => {$(
        impl<$($generics)*> Initializer for $class {
            type Model<T: Real> = StructuralModel<$family>;
            const MAY_HAVE_INPUTS: bool = false;
            const TEMPLATE_NEEDS_DATA: bool = true;

            fn create_template<T: Real>(&self, _: usize) -> Result<Self::Model<T>> {
                let reason = "a structural model takes its design from its data: fit some sequences, and then call `refit_chunks`";
                Err(Error::new(ErrorKind::Unsupported, reason))
            }

            fn create_template_for<T: Real>(&self, data: &(impl Observations + ?Sized)) -> Result<Self::Model<T>> {
                self.create_model(data)
            }

            fn create_start<T: Real>(&self, template: &Self::Model<T>, data: &StructuralData<'_>, rng: &mut SeededRng) -> Result<Vec<f64>> {
                create_strategy_start(template, data, rng)
            }
        }
    )*};
}

impl_initializer! {
    [F: GlmFamily] Structural<F> => F;
    [] Arima => Normal;
}
