//! The choice of a penalty's strength by cross-validation.

use std::fmt;

use super::{Component, Glm, GlmFamily, GlmModel, Penalty};
use crate::data::Observations;
use crate::fitting::{EStepRequest, ExpectedStatistics, Fit, FitContext, FitOptions, LatentModel};
use crate::numeric::parallel;
use crate::selection::{CrossValidation, Fold, require_fold_count, score, summarize_folds};
use crate::{Error, Fittable, FittedModel, Result};

/// The strengths fall by this factor, until `MAX_WORSE_COUNT` in a row bring no improvement.
const STRENGTH_RATIO: f64 = 0.75;
const MAX_STRENGTH_COUNT: usize = 80;
const MAX_WORSE_COUNT: usize = 6;

/// A strength at which the lasso sets every coefficient to zero.
const MAX_STRENGTH: f64 = 1e150;

/// The result of [`Glm::select_penalty`]. Printing it gives the table of strengths.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PenaltyPath<F: GlmFamily> {
    /// The fit to all the rows with `penalty`.
    pub fit: Fit<GlmModel<F>>,
    /// The penalty of greatest held-out likelihood.
    pub penalty: Penalty,
    /// Each strength that was tried, the largest first, with its score.
    pub table: Vec<(f64, CrossValidation)>,
}

impl<F: GlmFamily> fmt::Display for PenaltyPath<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "  strength")?;
        self.table.iter().try_for_each(|(strength, score)| {
            write!(
                f,
                "\n{} {strength:.3e}  {score}",
                if *strength == self.penalty.strength { '*' } else { ' ' }
            )
        })
    }
}

impl<F: GlmFamily> GlmModel<F> {
    /// The same coefficients under another penalty, as a start.
    fn with_penalty(&self, penalty: Penalty) -> Result<Self> {
        let glm = self.component.clone().with_penalty(penalty);
        let system = glm.specify()?.extract_component(&self.system, &self.request)?;
        Ok(Self::from_parts(glm, self.request.clone(), system, self.p.clone()))
    }

    /// The least strength at which the lasso keeps this model, whose coefficients are zero.
    fn compute_max_strength(&self, data: &(impl Observations + ?Sized)) -> Result<f64> {
        let data = self.bind(data)?;
        let model =
            self.with_penalty(Penalty::lasso(1.0))?.configure(FitContext::new(&data.table))?;
        let result = model.e_step(&data, EStepRequest::at(&model.p))?;
        let statistics = ExpectedStatistics::new(&model.p, &result, &data.table);
        let strength = model
            .system
            .get_regressions()
            .map_or(0.0, |regressions| regressions.compute_max_gradient(statistics));
        if strength > 0.0 {
            Ok(strength)
        } else {
            Err(Error::degenerate("no input is left to penalize"))
        }
    }
}

impl<F: GlmFamily> Glm<F> {
    /// Chooses the strength of a [`Penalty`] by the held-out log-likelihood in `fold_count` random folds, and fits
    /// it. `penalty` is a function of the strength, such as `Penalty::lasso` or `Penalty::ridge`.
    ///
    /// ```
    /// use goal::prelude::*;
    ///
    /// let mut rng = seeded(0);
    /// let mut table = DMatrix::from_fn(100, 21, |_, _| rng.random_range(-1.0..1.0));
    /// table.set_column(0, &(table.column(0) + table.column(1) * 3.0));
    ///
    /// let path = Glm::of(Normal, "x0 ~ .").select_penalty(Penalty::lasso, &table, 10)?;
    /// assert!(path.fit.model.coefficient("x1")? > 2.5 && path.fit.parameters() < 15);
    /// # Ok::<(), goal::Error>(())
    /// ```
    #[doc(alias = "cv.glmnet", alias = "LassoCV", alias = "RidgeCV")]
    pub fn select_penalty(
        &self,
        penalty: impl Fn(f64) -> Penalty,
        data: &(impl Observations + ?Sized),
        fold_count: usize,
    ) -> Result<PenaltyPath<F>> {
        require_fold_count(fold_count)?;
        penalty(1.0).validate()?;
        let null_model = self.clone().with_penalty(Penalty::lasso(MAX_STRENGTH)).fit(data)?.model;
        // Ridge sets no coefficient to zero, so its path begins where they are merely small.
        let mut strength =
            null_model.compute_max_strength(data)? / penalty(1.0).lasso_fraction.max(0.01);
        let folds = (0..fold_count)
            .map(|index| Fold::assign_randomly(data, index, fold_count))
            .collect::<Result<Vec<_>>>()?;
        let (mut models, mut table, mut best) =
            (vec![null_model.clone(); fold_count], Vec::<(f64, CrossValidation)>::new(), 0);
        while table.len() < MAX_STRENGTH_COUNT.min(best + MAX_WORSE_COUNT + 1) {
            let current = penalty(strength);
            let refit = |(model, fold): (&GlmModel<F>, &Fold<'_, _>)| {
                let model = model
                    .with_penalty(current)?
                    .refit_with(&fold.training, FitOptions::new().tolerance(1e-7))?
                    .model;
                let score = score(&model, &fold.scored)?;
                Ok((model, (score.log_likelihood, score.observation_count)))
            };
            let scores: Vec<_>;
            (models, scores) = parallel::map(models.iter().zip(&folds), refit)
                .into_iter()
                .collect::<Result<_>>()?;
            let score = summarize_folds(scores, 0)?;
            if table
                .get(best)
                .is_some_and(|best| score.mean_log_likelihood > best.1.mean_log_likelihood + 1e-7)
            {
                best = table.len();
            }
            table.push((strength, score));
            strength *= STRENGTH_RATIO;
        }
        let penalty = penalty(table[best].0);
        Ok(PenaltyPath { fit: null_model.with_penalty(penalty)?.refit(data)?, penalty, table })
    }
}
