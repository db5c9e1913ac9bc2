//! A model from outside the crate that is no exponential family and has inputs: a mixture of lines.

use goal::data::Dataset;
use goal::fitting::{
    EStepRequest, EStepResult, EstimateStatus, ExpectedStatistics, Initializer, LatentModel,
};
use goal::numeric::SeededRng;
use goal::prelude::*;
use goal::{Error, Result};

/// The coordinates of each line: its log-weight, intercept, slope and variance.
#[derive(Clone, Debug, PartialEq)]
pub struct Lines(pub Vec<[f64; 4]>);

pub struct LineCount(pub usize);

/// The expected log-density, from the sums of 1, u, u², y, uy and y².
fn compute_log_density(&[log_weight, a, b, variance]: &[f64; 4], s: &[f64; 6]) -> f64 {
    let squares = s[5] - 2.0 * (a * s[3] + b * s[4] - a * b * s[1]) + a * a * s[0] + b * b * s[2];
    s[0] * (log_weight - 0.5 * (std::f64::consts::TAU * variance).ln()) - 0.5 * squares / variance
}

impl LatentModel for Lines {
    type Real = f64;
    type Data<'a> = Dataset<'a>;

    fn bind<'a>(&self, data: &'a (impl Observations + ?Sized)) -> Result<Dataset<'a>> {
        let data = Dataset::bind(data, &[Support::REALS])?;
        Error::require(data.input_count() == 1, "the input count", data.input_count(), 1)?;
        Ok(data)
    }

    fn coordinates(&self) -> Vec<f64> {
        self.0.concat()
    }

    fn with_coordinates(&self, p: &[f64]) -> Result<Self> {
        Ok(Self(p.as_chunks().0.to_vec()))
    }

    fn parameter_count(&self) -> usize {
        4 * self.0.len() - 1
    }

    fn sum_count(&self) -> usize {
        6 * self.0.len()
    }

    fn e_step(&self, data: &Dataset<'_>, request: EStepRequest<'_>) -> Result<EStepResult> {
        EStepResult::sum_rows(data, self.sum_count(), |row, sums| {
            let (u, y) = (row.inputs[0], row.values[0]);
            let statistic = [1.0, u, u * u, y, u * y, y * y];
            let lines = request.p.as_chunks().0.iter();
            let logs: Vec<f64> = lines.map(|line| compute_log_density(line, &statistic)).collect();
            let max_log = logs.iter().copied().fold(f64::MIN, f64::max);
            let total = max_log + logs.iter().map(|log| (log - max_log).exp()).sum::<f64>().ln();
            for (sums, log) in sums.as_chunks_mut::<6>().0.iter_mut().zip(logs) {
                let weight = row.weight * (log - total).exp();
                sums.iter_mut().zip(statistic).for_each(|(sum, term)| *sum += weight * term);
            }
            total
        })
    }

    fn m_step(
        &self,
        statistics: ExpectedStatistics<'_>,
        next: &mut [f64],
    ) -> Result<EstimateStatus> {
        for (line, s) in next.as_chunks_mut().0.iter_mut().zip(statistics.sums.values.chunks(6)) {
            let b = (s[4] - s[1] * s[3] / s[0]) / (s[2] - s[1] * s[1] / s[0]);
            let a = (s[3] - b * s[1]) / s[0];
            let variance = (s[5] - a * s[3] - b * s[4]) / s[0];
            if variance < 1e-6 {
                return Err(Error::new(ErrorKind::DegenerateData, "a line has no noise"));
            }
            *line = [(s[0] / statistics.sums.weight).ln(), a, b, variance];
        }
        Ok(EstimateStatus::Done)
    }

    fn expected_log_likelihood(
        &self,
        statistics: ExpectedStatistics<'_>,
        _: &[f64],
        q: &[f64],
    ) -> f64 {
        let pairs = q.as_chunks().0.iter().zip(statistics.sums.values.as_chunks().0);
        pairs.map(|(line, sums)| compute_log_density(line, sums)).sum()
    }

    fn project_to_constraints(&self, p: &mut [f64]) -> bool {
        let log_total = p.iter().step_by(4).map(|log| log.exp()).sum::<f64>().ln();
        p.iter_mut().step_by(4).for_each(|log| *log -= log_total);
        log_total.is_finite() && p.chunks(4).all(|line| line[3] > 0.0)
    }

    fn describe(&self, p: &[f64]) -> Vec<Quantity> {
        let describe_line = |(index, line): (usize, &[f64])| {
            [
                Quantity::of_log_probability("weight", line[0]),
                Quantity::real("intercept", line[1]),
                Quantity::real("slope", line[2]),
                Quantity::positive("variance", line[3]),
            ]
            .map(|quantity| quantity.index(index))
        };
        p.chunks(4).enumerate().flat_map(describe_line).collect()
    }
}

impl Initializer for LineCount {
    type Model<T: Real> = Lines;

    fn create_template<T: Real>(&self, _: usize) -> Result<Lines> {
        Ok(Lines(vec![[-(self.0 as f64).ln(), 0.0, 0.0, 1.0]; self.0]))
    }

    fn create_start<T: Real>(
        &self,
        template: &Lines,
        _: &Dataset<'_>,
        rng: &mut SeededRng,
    ) -> Result<Vec<f64>> {
        let mut lines = template.0.clone();
        lines.iter_mut().for_each(|line| line[1..3].fill_with(|| rng.random_range(-3.0..3.0)));
        Ok(lines.concat())
    }
}

/// Rows from the lines `1 + 2u` and `-u`, with noise variances of 0.25.
pub fn sample_lines(row_count: usize, seed: u64) -> Series {
    let mut rng = seeded(seed);
    let inputs: Vec<f64> = (0..row_count).map(|_| rng.random_range(-2.0..2.0)).collect();
    let draw = |u: &f64| {
        let mean = if rng.random_bool(0.4) { 1.0 + 2.0 * u } else { -u };
        mean + 0.5 * crate::support::sample_standard_normal(&mut rng)
    };
    let values: Vec<f64> = inputs.iter().map(draw).collect();
    Series::new(&values).unwrap().with_inputs(&inputs).unwrap()
}

#[test]
fn selection_and_standard_errors_recover_the_lines() -> Result<()> {
    let data = sample_lines(600, 3);
    let choice = select_size(1..=3, &data, LineCount)?;
    assert_eq!(choice.size, 2);
    let errors = choice.fit.standard_errors(&data)?;
    let rising = usize::from(choice.fit.model.0[1][2] > 0.0);
    for (name, expected) in
        [("slope", 2.0), ("intercept", 1.0), ("weight", 0.4), ("variance", 0.25)]
    {
        let parameter = errors.get(&format!("{name}[{rising}]"))?;
        let standard_error = parameter.standard_error.unwrap();
        assert!(
            standard_error < 0.05 && (parameter.estimate - expected).abs() < 4.0 * standard_error
        );
    }
    assert_eq!(select_held_out(1..=2, &data, 4, |k, rest| LineCount(k).fit(rest))?.size, 2);
    Ok(())
}

#[test]
fn samples_of_chunks_and_streams_keep_their_inputs() -> Result<()> {
    let chunks: Vec<Series> = (0..3).map(|seed| sample_lines(50_000, seed)).collect();
    let options = || FitOptions::new().restarts(2).tolerance(1e-6);
    let chunked = LineCount(2).fit_chunks(|| &chunks, options())?.model;
    for model in [chunked, LineCount(2).fit_stream(&chunks, options())?] {
        let slopes = [model.0[0][2], model.0[1][2]];
        assert_relative_eq!(slopes[0].max(slopes[1]), 2.0, epsilon = 0.02);
        assert_relative_eq!(slopes[0].min(slopes[1]), -1.0, epsilon = 0.02);
    }
    Ok(())
}

/// `Lines` with a factor on its expected log-likelihood, and a bias in the first intercept of its M step.
#[derive(Clone)]
struct DefectiveLines {
    lines: Lines,
    factor: f64,
    bias: f64,
}

impl LatentModel for DefectiveLines {
    type Real = f64;
    type Data<'a> = Dataset<'a>;

    fn bind<'a>(&self, data: &'a (impl Observations + ?Sized)) -> Result<Dataset<'a>> {
        self.lines.bind(data)
    }

    fn coordinates(&self) -> Vec<f64> {
        self.lines.coordinates()
    }

    fn with_coordinates(&self, p: &[f64]) -> Result<Self> {
        Ok(Self { lines: self.lines.with_coordinates(p)?, ..*self })
    }

    fn parameter_count(&self) -> usize {
        self.lines.parameter_count()
    }

    fn sum_count(&self) -> usize {
        self.lines.sum_count()
    }

    fn e_step(&self, data: &Dataset<'_>, request: EStepRequest<'_>) -> Result<EStepResult> {
        self.lines.e_step(data, request)
    }

    fn m_step(&self, sums: ExpectedStatistics<'_>, next: &mut [f64]) -> Result<EstimateStatus> {
        self.lines.m_step(sums, next).inspect(|_| next[1] += self.bias)
    }

    fn expected_log_likelihood(&self, sums: ExpectedStatistics<'_>, m: &[f64], q: &[f64]) -> f64 {
        self.factor * self.lines.expected_log_likelihood(sums, m, q)
    }

    fn project_to_constraints(&self, p: &mut [f64]) -> bool {
        self.lines.project_to_constraints(p)
    }

    fn describe(&self, p: &[f64]) -> Vec<Quantity> {
        self.lines.describe(p)
    }
}

#[test]
fn standard_errors_detect_defects_in_a_model() -> Result<()> {
    let data = sample_lines(600, 3);
    let lines = LineCount(2).fit(&data)?.model;
    let create = |factor, bias| DefectiveLines { lines: lines.clone(), factor, bias };
    let get_error = |model: DefectiveLines| model.standard_errors(&data).unwrap_err().to_string();
    assert!(get_error(create(1e-3, 0.0)).contains("expected_log_likelihood"));
    assert!(get_error(create(1.0, 0.3).em_steps(&data, 200)?).contains("m_step"));

    // Where the formula gives NaN, differences of the log-likelihood replace it.
    let get_first = |model: DefectiveLines| -> Result<f64> {
        Ok(model.standard_errors(&data)?.get("slope[0]")?.standard_error.unwrap())
    };
    let expected = get_first(create(1.0, 0.0))?;
    assert_relative_eq!(get_first(create(f64::NAN, 0.0))?, expected, max_relative = 1e-2);
    Ok(())
}
