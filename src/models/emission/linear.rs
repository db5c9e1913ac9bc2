//! The emission of independent responses whose linear predictors are affine in a normal state.

use nalgebra::{DMatrix, DVector, Dim, Dyn, Matrix, Storage, Vector};

use super::{
    ExpectedTerms, ResponseDistribution, ResponseForecast, ScalarSites, Site, SiteOptions,
    SiteStep, guess_predictor, maximize_bound, pad_terms,
};
use crate::data::Support;
use crate::error::{require_count, require_each, require_positive};
use crate::filtering::{
    ConditionalDensity, ConditionalSampler, ConditionalWidths, Emission, Linear, NormalBelief,
    PredictiveEmission, StateBelief, Step, semidefinite_factor,
};
use crate::numeric::linalg::{
    add_scaled, cholesky, diagonal, dot, solve_lower, solve_semidefinite,
};
use crate::numeric::{Buffer, SeededRng, zeros};
use crate::regression::{Density, GlmFamily, LinkFunction, ResponseKind, TermsRequest};
use crate::{Error, ErrorKind, Result};

/// The one kind of response of `family`, which has a fixed number of trials.
pub(crate) fn get_single_kind(family: &impl GlmFamily) -> Result<ResponseKind> {
    match &family.list_kinds()?[..] {
        [kind]
            if kind.is_plain() && !matches!(kind.density, Density::Binomial { trials: None }) =>
        {
            Ok(kind.clone())
        }
        _ => {
            let reason = "the columns need one family, which is not categorical, has no model of zeros, and has a \
                          fixed number of trials";
            Err(Error::new(ErrorKind::Unsupported, reason))
        }
    }
}

/// Independent responses from a family, with the linear predictors `C z + D u + d`: the emission of a generalized
/// linear model. The link is the family's default, and `u` is a step's control inputs.
///
/// It updates a [`NormalBelief`] to the normal distribution nearest the posterior. That step's log-density is a lower
/// bound given the belief. With a control matrix of ones, an input is an offset, such as the logarithm of an exposure.
///
/// ```
/// use goal::prelude::*;
///
/// let drift = Linear::new(&matrix![0.95], &matrix![0.05])?;
/// let neurons = GlmEmission::new(Poisson, &matrix![1.0; -1.0])?.with_offset(&vector![1.0, 1.0])?;
/// let model = StateSpace::new(drift.stationary()?, drift, neurons)?;
///
/// let mut filter = model.online();
/// filter.step([9, 0])?;
/// assert!(filter.belief().mean()[0] > 0.5);
/// assert!(filter.forecast(1)?[0][0].mean() > 4.0);
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct GlmEmission<F> {
    family: F,
    /// The map to the predictors, which has no noise.
    map: Linear,
    matrix: DMatrix<f64>,
    responses: Vec<ResponseDistribution>,
}

impl<F: GlmFamily> GlmEmission<F> {
    /// The emission with the matrix `C`, which has a row for each response. Any shapes are 1.
    pub fn new<M: Dim, N: Dim>(
        family: F,
        matrix: &Matrix<f64, M, N, impl Storage<f64, M, N>>,
    ) -> Result<Self> {
        let (kind, (rows, columns)) = (get_single_kind(&family)?, matrix.shape());
        let matrix = DMatrix::from_iterator(rows, columns, matrix.iter().copied());
        crate::numeric::require_size(
            "the square of the number of responses",
            rows.saturating_mul(rows),
        )?;
        let map = Linear::new(&matrix, &DMatrix::zeros(rows, rows))?;
        let shapes = vec![0.0; kind.density.list_shapes().len()];
        let response = ResponseDistribution { trials: kind.get_fixed_trials(), kind, shapes };
        Ok(Self { family, map, matrix, responses: vec![response; rows] })
    }

    /// The same emission, with the constant `d`.
    pub fn with_offset<M: Dim>(
        self,
        offset: &Vector<f64, M, impl Storage<f64, M>>,
    ) -> Result<Self> {
        let offset = DVector::from_iterator(offset.len(), offset.iter().copied());
        Ok(Self { map: self.map.with_offset(&offset)?, ..self })
    }

    /// The same emission, with the matrix `D`, which has a column for each control input.
    pub fn with_control<M: Dim, Inputs: Dim>(
        self,
        control: &Matrix<f64, M, Inputs, impl Storage<f64, M, Inputs>>,
    ) -> Result<Self> {
        let control =
            DMatrix::from_iterator(control.nrows(), control.ncols(), control.iter().copied());
        Ok(Self { map: self.map.with_control(&control)?, ..self })
    }

    /// The same emission, with the family's other parameters, such as a `size` or a `variance`: those of each response
    /// in turn, or one list for all.
    pub fn with_shapes(self, values: &[f64]) -> Result<Self> {
        let shapes = self.kind().density.list_shapes();
        if values.len() != shapes.len() {
            require_count("shapes", shapes.len() * self.responses.len(), values.len())?;
        }
        require_each("shapes", values, |name, value| require_positive(name, value))?;
        let pairs = values
            .iter()
            .cycle()
            .zip(shapes.iter().cycle())
            .take(shapes.len() * self.responses.len());
        let coordinates: Vec<f64> = pairs.map(|(value, shape)| value.ln() / shape.power).collect();
        Ok(self.with_shape_coordinates(&coordinates))
    }

    /// The same emission, with these coordinates of the shapes of each response in turn.
    pub(crate) fn with_shape_coordinates(mut self, coordinates: &[f64]) -> Self {
        let shapes = self.responses.iter_mut().flat_map(|response| &mut response.shapes);
        shapes.zip(coordinates).for_each(|(shape, coordinate)| *shape = *coordinate);
        self
    }

    pub(crate) fn list_shape_coordinates(&self) -> Vec<f64> {
        self.responses.iter().flat_map(|response| &response.shapes).copied().collect()
    }

    /// The family of the responses.
    pub fn family(&self) -> &F {
        &self.family
    }

    /// The matrix `C`.
    #[doc(alias = "loadings")]
    pub fn matrix(&self) -> DMatrix<f64> {
        self.matrix.clone()
    }

    /// The constant `d`, if there is one.
    pub fn offset(&self) -> Option<DVector<f64>> {
        self.map.offset()
    }

    /// The matrix `D`, if there is one.
    pub fn control(&self) -> Option<DMatrix<f64>> {
        self.map.control()
    }

    /// The family's other parameters, for each response in turn.
    pub fn shapes(&self) -> Vec<f64> {
        let convert = |response: &ResponseDistribution| {
            response
                .kind
                .density
                .convert_shapes(&response.shapes)
                .into_iter()
                .take(response.shapes.len())
        };
        self.responses.iter().flat_map(convert).collect()
    }

    /// The distribution of each response given the `state` and the control `inputs`.
    pub fn at(&self, state: &[f64], inputs: &[f64]) -> Result<Vec<F::Prediction>> {
        require_count("columns in a state", self.matrix.ncols(), state.len())?;
        require_count("control inputs", self.map.widths().input, inputs.len())?;
        let predictors = self.compute_predictors(Step { index: 0, input: inputs }, state);
        let pairs = self.responses.iter().zip(predictors);
        pairs
            .map(|(response, eta)| self.family.create_prediction(&response.get_parameters(eta)))
            .collect()
    }

    fn kind(&self) -> &ResponseKind {
        &self.responses[0].kind
    }

    fn compute_predictors(&self, step: Step<'_>, state: &[f64]) -> Vec<f64> {
        let mut predictors = vec![0.0; self.responses.len()];
        self.map.write_mean(step, state, &mut predictors);
        predictors
    }

    /// A factor of the covariance of the predictors, without the diffuse directions of `belief`. It has a column for each.
    fn compute_predictor_factor<N: Dim>(&self, belief: &NormalBelief<N>) -> DMatrix<f64> {
        let factor = belief.factor();
        (&self.matrix * factor.columns(0, factor.ncols() - belief.diffuse_rank())).transpose()
    }

    /// The expected log-density with its constant, score and information of each of `x`.
    fn compute_terms(
        &self,
        workspace: &mut ExpectedTerms,
        x: &[f64],
        [means, variances]: [&[f64]; 2],
    ) -> Vec<[f64; 3]> {
        // Responses go through the kernel together, unless they have shapes of their own.
        let group_size = if self.responses[0].shapes.is_empty() { x.len() } else { 1 };
        let mut all_terms = Vec::with_capacity(x.len());
        for (first, response) in self.responses.iter().enumerate().step_by(group_size) {
            let [y, eta, variances] =
                [(x, f64::NAN), (means, 0.0), (variances, 0.0)].map(|(values, padding)| {
                    let mut column = values[first..first + group_size].to_vec();
                    column.resize(pad_terms(group_size), padding);
                    column
                });
            let (trials, mut constants) = (vec![response.trials; y.len()], vec![0.0; y.len()]);
            response.kind.density.add_base_measure(&y, &trials, &mut constants);
            let request = TermsRequest {
                y: &y,
                trials: &trials,
                eta: &eta,
                zero_logits: &[],
                shapes: &response.shapes,
            };
            let terms = workspace.compute(&response.kind, request, &variances);
            all_terms.extend((0..group_size).map(|j| {
                [
                    terms.log_density()[j] + constants[j],
                    terms.score(0)[j],
                    terms.information(0)[j].max(0.0),
                ]
            }));
        }
        all_terms
    }

    /// Multiplies `belief`, whose predictors have the prior `means`, by `sites`.
    ///
    /// They are `exp(b·z - zᵀΛz / 2)` about its mean. With `Λ = G Gᵀ` and `G y = b`, that is proportional to the density
    /// of observing `y = Gᵀz + noise` of variance 1.
    fn apply_sites<N: Dim>(
        &self,
        step: Step<'_>,
        belief: &mut NormalBelief<N>,
        means: &[f64],
        sites: &[f64],
    ) -> Result<()> {
        let size = self.matrix.ncols();
        let weighted = self.matrix.map_with_location(|j, _, x| x * sites.get_site(j).precision);
        let lower = semidefinite_factor(&self.matrix.tr_mul(&weighted), 1e-10)
            .map_err(|_| Error::impossible())?;
        let mut y = self.matrix.tr_mul(&DVector::from_fn(means.len(), |j, _| {
            sites.get_site(j).compute_score(means[j])
        }));
        solve_semidefinite(lower.as_slice(), y.as_mut_slice());
        y += lower.tr_mul(&DVector::from_column_slice(belief.mean_values()));
        let map: Linear<Dyn, N> =
            Linear::new(&lower.transpose(), &DMatrix::identity(size, size))?.resized();
        map.update(step, belief, y.as_slice()).map(drop)
    }
}

/// The posterior means and variances of the predictors `means + factorᵀ u` under `sites`, where `u` is standard normal,
/// and the logarithm of the integral of their product.
fn condition_predictors(
    means: &[f64],
    factor: &DMatrix<f64>,
    sites: &[f64],
) -> Result<([Vec<f64>; 2], f64)> {
    let size = factor.nrows();
    let (mut lower, mut shift, mut log_normalizer) =
        (DMatrix::<f64>::identity(size, size), zeros(size), 0.0);
    let get_column = |j: usize| &factor.as_slice()[j * size..][..size];
    for (j, &mean) in means.iter().enumerate() {
        let (site, column) = (sites.get_site(j), get_column(j));
        (0..size).for_each(|k| {
            add_scaled(
                &mut lower.as_mut_slice()[k * size..][..size],
                site.precision * column[k],
                column,
            )
        });
        add_scaled(&mut shift, site.compute_score(mean), column);
        log_normalizer += site.compute_expected_log(mean, 0.0);
    }
    cholesky(lower.as_mut_slice(), size, 0.0).map_err(|_| Error::impossible())?;
    solve_lower(lower.as_slice(), &mut shift);
    log_normalizer +=
        0.5 * dot(&shift, &shift) - diagonal(lower.as_slice(), size).map(f64::ln).sum::<f64>();
    let compute_moments = |(j, mean): (usize, &f64)| {
        let mut column = Buffer::from(get_column(j));
        solve_lower(lower.as_slice(), &mut column);
        (mean + dot(&column, &shift), dot(&column, &column))
    };
    let (means, variances) = means.iter().enumerate().map(compute_moments).unzip();
    Ok(([means, variances], log_normalizer))
}

impl<F: GlmFamily, N: Dim> Emission<NormalBelief<N>> for GlmEmission<F> {
    fn width(&self) -> usize {
        self.responses.len()
    }

    fn support(&self, _: usize) -> Support {
        self.kind().get_support()
    }

    fn list_missing_groups(&self) -> Vec<usize> {
        vec![1; self.responses.len()]
    }

    fn check(&self, belief: &NormalBelief<N>) -> Result<()> {
        require_count("columns in the matrix", belief.width(), self.matrix.ncols())
    }

    fn inputs(&self) -> usize {
        self.map.widths().input
    }

    /// A step that determines a diffuse direction takes its sites at the responses, and adds nothing to the likelihood.
    fn update(&self, step: Step<'_>, belief: &mut NormalBelief<N>, x: &[f64]) -> Result<f64> {
        let (prior_means, kind) =
            (self.compute_predictors(step, belief.mean_values()), self.kind());
        let guess = |(&y, &predictor): (&f64, &f64)| match (kind.link, y.is_nan()) {
            (_, true) => predictor,
            (LinkFunction::Log, _) => {
                if y > 0.0 {
                    y.ln()
                } else {
                    0.5_f64.ln()
                }
            }
            _ => guess_predictor(kind, y, self.responses[0].trials, 0.5),
        };
        let centres: Vec<f64> = x.iter().zip(&prior_means).map(guess).collect();
        let (mut workspace, mut start) = (ExpectedTerms::default(), vec![0.0; 3 * x.len()]);
        let terms = self.compute_terms(&mut workspace, x, [&centres, &vec![0.0; x.len()]]);
        for (j, (&centre, [_, score, precision])) in centres.iter().zip(terms).enumerate() {
            start.set_site(j, Site { centre, score, precision });
        }
        if belief.is_diffuse() {
            let mut posterior = belief.clone();
            self.apply_sites(step, &mut posterior, &prior_means, &start)?;
            if posterior.diffuse_rank() < belief.diffuse_rank() {
                *belief = posterior;
                return Ok(0.0);
            }
        }
        let factor = self.compute_predictor_factor(belief);
        let result = maximize_bound(start, SiteOptions::new(1e-8), &mut |sites| {
            let ([means, variances], log_normalizer) =
                condition_predictors(&prior_means, &factor, &sites)?;
            let mut site_step = SiteStep::from_scalar_sites(sites, log_normalizer, ());
            for (j, terms) in
                self.compute_terms(&mut workspace, x, [&means, &variances]).into_iter().enumerate()
            {
                site_step.add_response(kind, j, [means[j], variances[j]], terms);
            }
            Ok(site_step)
        })?;
        self.apply_sites(step, belief, &prior_means, &result.sites)?;
        Ok(result.bound)
    }
}

impl<F: GlmFamily, N: Dim> PredictiveEmission<NormalBelief<N>> for GlmEmission<F> {
    /// The marginal distribution of each response.
    type Forecast = Vec<ResponseForecast>;

    fn forecast(&self, step: Step<'_>, belief: &NormalBelief<N>) -> Result<Self::Forecast> {
        if belief.is_diffuse() {
            return Err(Error::boundary(
                "a belief that is still diffuse gives no forecast of a response",
            ));
        }
        let factor = self.compute_predictor_factor(belief);
        let variances = factor.column_iter().map(|column| column.norm_squared());
        let moments =
            self.compute_predictors(step, belief.mean_values()).into_iter().zip(variances);
        let pairs = self.responses.iter().zip(moments);
        pairs
            .map(|(response, (mean, variance))| {
                ResponseForecast::new(response.clone(), mean, variance)
            })
            .collect()
    }
}

impl<F: GlmFamily> ConditionalSampler for GlmEmission<F> {
    fn widths(&self) -> ConditionalWidths {
        self.map.widths()
    }

    fn draw(
        &self,
        step: Step<'_>,
        states: &[f64],
        rng: &mut SeededRng,
        out: &mut [f64],
    ) -> Result<()> {
        for (state, x) in
            states.chunks_exact(self.matrix.ncols()).zip(out.chunks_exact_mut(self.responses.len()))
        {
            self.map.write_mean(step, state, x);
            for (x, response) in x.iter_mut().zip(&self.responses) {
                *x = response.create_built_in(*x)?.draw(rng);
            }
        }
        Ok(())
    }
}

impl<F: GlmFamily> ConditionalDensity for GlmEmission<F> {
    fn support(&self, _: usize) -> Support {
        self.kind().get_support()
    }

    fn list_missing_groups(&self) -> Vec<usize> {
        vec![1; self.responses.len()]
    }

    fn add_log_weights(
        &self,
        step: Step<'_>,
        states: &[f64],
        x: &[f64],
        out: &mut [f64],
    ) -> Result<()> {
        let (size, length) = (self.matrix.ncols(), pad_terms(out.len()));
        let mut predictors = DMatrix::zeros(length, x.len());
        predictors.rows_mut(0, out.len()).gemm_tr(
            1.0,
            &nalgebra::DMatrixView::from_slice(states, size, out.len()),
            &self.matrix.transpose(),
            0.0,
        );
        let (offsets, mut workspace) =
            (self.compute_predictors(step, &vec![0.0; size]), ExpectedTerms::default());
        for (j, eta) in predictors
            .as_mut_slice()
            .chunks_exact_mut(length)
            .enumerate()
            .filter(|(j, _)| !x[*j].is_nan())
        {
            let ResponseDistribution { kind, trials, shapes } = &self.responses[j];
            let (y, trials, mut constant) = (vec![x[j]; length], vec![*trials; length], [0.0]);
            kind.density.add_base_measure(&y, &trials, &mut constant);
            eta.iter_mut().for_each(|eta| *eta += offsets[j]);
            let request = TermsRequest { y: &y, trials: &trials, eta, zero_logits: &[], shapes };
            let terms = workspace.compute_at_points(kind, request);
            out.iter_mut()
                .zip(terms.log_density())
                .for_each(|(out, log_density)| *out += log_density + constant[0]);
        }
        Ok(())
    }
}
