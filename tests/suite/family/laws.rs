//! What holds for every family, checked at random points of each.

use std::f64::consts::TAU;

use goal::prelude::*;
use proptest::prelude::*;

use crate::support::*;

/// A point scattered about the family's reference.
pub fn random_point<F: ExponentialFamily>(family: &F, seed: u64) -> Point<Natural, F> {
    let (mut rng, mut theta) = (seeded(seed), vec![0.0; family.dim()]);
    family.reference(&mut theta);
    let mut p = family.natural(theta).unwrap();
    let shift: Vec<f64> = (0..family.dim()).map(|_| rng.random_range(-1.0..1.0)).collect();
    // Half of a move that stays inside keeps well off the edge.
    let shift = Tangent::new(family.clone(), shift).unwrap();
    let reach = p.clone().retract(&shift, 2.0).unwrap();
    p.retract(&shift, reach).unwrap();
    p
}

fn displace<F: ExponentialFamily>(p: &Point<Natural, F>, i: usize, by: f64) -> Point<Natural, F> {
    let mut theta = p.coords().to_vec();
    theta[i] += by;
    p.manifold().natural(theta).unwrap()
}

fn charts_round_trip<F: Parametrized>(theta: &Point<Natural, F>) {
    let (eta, p) = (theta.to::<Mean>().unwrap(), theta.to::<Standard>().unwrap());
    assert_close(eta.to::<Natural>().unwrap().coords(), theta.coords(), 1e-7);
    assert_close(p.to::<Natural>().unwrap().coords(), theta.coords(), 1e-9);
    assert_close(p.to::<Mean>().unwrap().coords(), eta.coords(), 1e-9);
    assert_close(eta.to::<Standard>().unwrap().coords(), p.coords(), 1e-7);
    assert_close(
        p.fisher_information().unwrap().as_slice(),
        theta.metric().unwrap().as_slice(),
        1e-9,
    );
    let potentials = theta.log_partition().unwrap() + eta.dual_potential().unwrap();
    assert_close(&[potentials], &[theta.dot(&eta).unwrap()], 1e-8);
}

fn derivatives_match_differences<F: Legendre>(theta: &Point<Natural, F>) {
    const H: f64 = 1e-6;
    let (eta, metric) = (theta.to::<Mean>().unwrap(), theta.metric().unwrap());
    for i in 0..theta.coords().len() {
        let (up, down) = (displace(theta, i, H), displace(theta, i, -H));
        let slope = (up.log_partition().unwrap() - down.log_partition().unwrap()) / (2.0 * H);
        assert_close(&[eta.coords()[i]], &[slope], 1e-6);
        let change = down.to::<Mean>().unwrap().coords().to_vec();
        let column: Vec<f64> = up
            .to::<Mean>()
            .unwrap()
            .coords()
            .iter()
            .zip(change)
            .map(|(a, b)| (a - b) / (2.0 * H))
            .collect();
        assert_close(metric.column(i).as_slice(), &column, 1e-5);
    }
    let by_duals = theta.differential(|theta| eta.manifold().log_partition(theta)).unwrap();
    assert_close(by_duals.coords(), eta.coords(), 1e-9);
}

fn natural_gradient_ignores_the_chart<F: DuallyFlat>(
    theta: &Point<Natural, F>,
    target: &Point<Natural, F>,
) {
    let (eta, target) = (theta.to::<Mean>().unwrap(), target.to::<Mean>().unwrap());
    let df = theta.cross_entropy_differential(&target).unwrap();
    let in_natural = theta.sharp(&df).unwrap();
    let in_mean = eta.sharp(&eta.cross_entropy_differential(&target).unwrap()).unwrap();
    // The Jacobian of the forward map is the metric.
    assert_close(
        (theta.metric().unwrap() * DVector::from_column_slice(in_natural.coords())).as_slice(),
        in_mean.coords(),
        1e-6,
    );
    assert_close(theta.flat(&in_natural).unwrap().coords(), df.coords(), 1e-7);
}

fn divergence_is_bregman<F: Parametrized>(p: &Point<Natural, F>, q: &Point<Natural, F>) {
    let (eta, divergence) = (p.to::<Mean>().unwrap(), p.joint_relative_entropy(q).unwrap());
    let bregman = q.log_partition().unwrap()
        - p.log_partition().unwrap()
        - (q.dot(&eta).unwrap() - p.dot(&eta).unwrap());
    assert!(divergence >= 0.0);
    assert_close(&[divergence], &[bregman], 1e-9);
    assert_close(&[p.joint_relative_entropy(p).unwrap()], &[0.0], 1e-14);
}

fn assert_within_sampling_error(values: impl Iterator<Item = f64>, expected: f64) {
    let values = DVector::from_vec(values.collect());
    let error = (values.variance() / values.len() as f64).sqrt();
    assert!(
        (values.mean() - expected).abs() <= 5.5 * error + 2e-3,
        "{} is not {expected} ± {error}",
        values.mean()
    );
}

/// Returns a sample and its log-densities.
fn check_batches_against_rows<F: Estimable + Generative>(
    p: &Point<Standard, F>,
    seed: u64,
) -> (DMatrix<f64>, Vec<f64>) {
    let data = p.sample(1501, &mut seeded(seed)).unwrap();
    let logs = p.log_densities(&data).unwrap();
    assert_close(
        &logs,
        &(0..1501).map(|i| p.log_density(row(&data, i)).unwrap()).collect::<Vec<_>>(),
        1e-11,
    );
    assert_close(&[p.log_likelihood(&data).unwrap()], &[logs.iter().sum()], 1e-11);
    let single: Vec<f64> =
        p.cast::<f32>().unwrap().log_densities(&data).unwrap().into_iter().map(f64::from).collect();
    assert_close(&single, &logs, 2e-3);
    (data, logs)
}

fn samples_agree_with_the_formulas<F: Estimable + Generative>(
    theta: &Point<Natural, F>,
    seed: u64,
) {
    let (family, p) = (theta.manifold(), theta.to::<Standard>().unwrap());
    let draws = p.sample_joint(4000, &mut seeded(seed)).unwrap();
    let statistics: Vec<_> =
        (0..4000).map(|i| family.sufficient_statistic(row(&draws, i)).unwrap()).collect();
    for (i, &expected) in theta.to::<Mean>().unwrap().coords().iter().enumerate() {
        assert_within_sampling_error(statistics.iter().map(|s| s.coords()[i]), expected);
    }

    let (data, logs) = check_batches_against_rows(&p, seed);
    if family.latent_width() > 0 {
        return;
    }
    for (i, log) in logs.iter().enumerate().take(20) {
        let x = row(&data, i);
        let linear = theta.dot(&family.sufficient_statistic(&x).unwrap()).unwrap();
        assert_close(
            &[*log],
            &[linear - theta.log_partition().unwrap() + family.log_base_measure(&x)],
            1e-9,
        );
    }
    if let Ok(entropy) = p.entropy() {
        assert_within_sampling_error(logs.iter().map(|log| -log), entropy);
    }

    // Maximum likelihood matches the weighted average of the statistic.
    let weights: Vec<f64> = (0..4000).map(|i| f64::from(i % 4)).collect();
    let fitted = family.fit(&draws.weighted(&weights)).unwrap().model.to::<Mean>().unwrap();
    let average = |i: usize| {
        statistics.iter().zip(&weights).map(|(s, w)| w * s.coords()[i]).sum::<f64>() / 6000.0
    };
    assert_close(fitted.coords(), &(0..family.dim()).map(average).collect::<Vec<_>>(), 1e-8);
}

/// The points and weights of a rule for the observed `columns`. It sums over counts or integrates by the
/// double-exponential rule, on one column or two, or on the simplex, lattice or sphere that more lie on.
fn build_quadrature<F: Parametrized>(
    family: &F,
    columns: std::ops::Range<usize>,
    row: &[f64],
) -> Vec<(Vec<f64>, f64)> {
    let rule = |map: &dyn Fn(f64) -> (f64, f64)| -> Vec<(f64, f64)> {
        let steps = (-240..=240).map(|i| f64::from(i) / 40.0);
        steps
            .map(|t| (map(t.sinh()), t.cosh() / 40.0))
            .map(|((x, slope), weight)| (x, slope * weight))
            .collect()
    };
    let unit = rule(&|u| (1.0 / (1.0 + (-u).exp()), 0.25 / (0.5 * u).cosh().powi(2)));
    let unit: Vec<_> = unit.into_iter().filter(|&(x, _)| 1e-15 < x && x < 1.0 - 1e-15).collect();
    let turn: Vec<_> = (0..200).map(|i| (f64::from(i) * TAU / 200.0, TAU / 200.0)).collect();
    let nodes = |j: usize| match family.support(family.observed_column(j)) {
        support if support.is_discrete() => (0..600).map(|x| (f64::from(x), 1.0)).collect(),
        Support::ANGLES => turn.clone(),
        support => match support.bounds() {
            (0.0, 1.0) => unit.clone(),
            (0.0, _) => rule(&|u| (u.exp(), u.exp())),
            _ => rule(&|u| (u, 1.0)),
        },
    };
    type Map<'a> = &'a dyn Fn(f64, f64) -> (Vec<f64>, f64);
    let double = |outer: &[(f64, f64)], inner: &[(f64, f64)], map: Map<'_>| {
        let pairs =
            outer.iter().flat_map(|&(x, a)| inner.iter().map(move |&(y, b)| (map(x, y), a * b)));
        pairs.map(|((point, jacobian), weight)| (point, jacobian * weight)).collect()
    };
    let values = DVector::from_column_slice(&row[columns.clone()]);
    let is_discrete = family.support(family.observed_column(columns.start)).is_discrete();
    match columns.len() {
        1 => nodes(columns.start).into_iter().map(|(x, weight)| (vec![x], weight)).collect(),
        // A positive definite matrix, by its diagonal and its correlation.
        4 if values[1] == values[2] && !is_discrete => {
            let roots = Vec::from_iter((-36..20).map(|i| (0.125 * f64::from(i)).exp()));
            let pairs = roots.iter().flat_map(|&a| roots.iter().map(move |&b| (a, b)));
            let build_nodes = |(a, b): (f64, f64)| {
                (-16..=16).map(|i| 0.375 * f64::from(i)).map(move |t| {
                    let weight = 0.0625 * 0.375 * (a * b).powi(3) / t.cosh().powi(2);
                    (vec![a * a, a * b * t.tanh(), a * b * t.tanh(), b * b], weight)
                })
            };
            pairs.flat_map(build_nodes).collect()
        }
        count if is_discrete => {
            let get_digits = |index: u32| {
                (0..count as u32).map(|j| f64::from(index / 10_u32.pow(j) % 10)).collect()
            };
            (0..10_u32.pow(count as u32)).map(|index| (get_digits(index), 1.0)).collect()
        }
        2 if (values.norm() - 1.0).abs() < 1e-12 => {
            turn.iter().map(|&(angle, weight)| (vec![angle.cos(), angle.sin()], weight)).collect()
        }
        3 if (values.sum() - 1.0).abs() < 1e-12 => {
            double(&unit, &unit, &|x, y| (vec![x, (1.0 - x) * y, (1.0 - x) * (1.0 - y)], 1.0 - x))
        }
        3 if (values.norm() - 1.0).abs() < 1e-12 => double(&unit, &turn, &|x, angle| {
            let radius = 2.0 * (x * (1.0 - x)).sqrt();
            (vec![2.0 * x - 1.0, radius * angle.cos(), radius * angle.sin()], 2.0)
        }),
        2 => double(&nodes(columns.start), &nodes(columns.start + 1), &|x, y| (vec![x, y], 1.0)),
        count => panic!("no rule integrates these {count} columns of {family:?}"),
    }
}

/// Given the earlier columns of a drawn row, the density of each group of columns integrates to 1.
/// The marginal of no columns is 1, so the joint density is normalized.
fn check_normalization<F: Estimable + Generative>(p: &Point<Standard, F>, seed: u64) {
    let drawn = row(&p.sample(1, &mut seeded(seed)).unwrap(), 0);
    let (mut sizes, mut start) = (Vec::new(), 0);
    p.manifold().list_missing_groups(&mut sizes);
    for size in sizes {
        let rule = build_quadrature(p.manifold(), start..start + size, &drawn);
        let build_row = |values: &[f64]| {
            let mut row = [&drawn[..start], values].concat();
            row.resize(drawn.len(), f64::NAN);
            row
        };
        let rows: Vec<_> =
            rule.iter().map(|(point, _)| build_row(point)).chain([build_row(&[])]).collect();
        let logs = p.log_densities(&rows.with_missing()).unwrap();
        let total = rule
            .iter()
            .zip(&logs)
            .map(|((_, weight), log)| weight * (log - logs[rule.len()]).exp());
        assert_close(&[total.sum()], &[1.0], 1e-6);
        start += size;
    }
    assert_eq!(start, drawn.len());
}

pub fn check_family_properties<F: Estimable + Generative>(family: F) {
    proptest!(seeded_cases(12), |(first: u64, second: u64)| {
        let (p, q) = (random_point(&family, first), random_point(&family, second));
        charts_round_trip(&p);
        derivatives_match_differences(&p);
        natural_gradient_ignores_the_chart(&p, &q);
        divergence_is_bregman(&p, &q);
        samples_agree_with_the_formulas(&p, second);
    });
    proptest!(seeded_cases(3), |(seed: u64)| {
        check_normalization(&random_point(&family, seed).to::<Standard>().unwrap(), seed);
    });
}

/// Equal families in columns that are not adjacent, and categorical ones of two sizes.
fn create_product() -> Product {
    use ColumnFamily::*;
    let families = [Normal, Categorical, Poisson, Gamma, Normal, Categorical, Bernoulli];
    let rows = [[0; 7], [1; 7], [2, 2, 2, 2, 2, 1, 1]];
    Product::new(&Frame::new("abcdefg".chars(), &rows).unwrap(), &families).unwrap()
}

/// The laws that need no natural coordinates, which the Weibull distribution lacks.
#[test]
fn weibull() {
    proptest!(seeded_cases(12), |(shapes in [0.7..6.0, 0.7..6.0], scale in 0.5..2.0, seed: u64)| {
        let p = Weibull::with(shapes[0], scale).unwrap();
        check_normalization(&p, seed);
        let (data, logs) = check_batches_against_rows(&p, seed);
        assert_within_sampling_error(logs.iter().map(|log| -log), p.entropy().unwrap());
        assert_within_sampling_error(data.iter().copied(), p.mean());
        assert_within_sampling_error(data.iter().map(|x| (x - p.mean()).powi(2)), p.variance());
        let eta = p.to::<Mean>().unwrap();
        assert_within_sampling_error(data.iter().map(|x| x.ln().powi(2)), eta.coords()[1]);
        assert_close(eta.to::<Standard>().unwrap().coords(), p.coords(), 1e-9);

        let q = Weibull::with(shapes[1], 1.0).unwrap();
        let terms = build_quadrature(&Weibull, 0..1, &[1.0]).into_iter().map(|(x, weight)| {
            let [log_p, log_q] = [&p, &q].map(|point| point.log_density(&x).unwrap());
            if log_p > -700.0 { weight * log_p.exp() * (log_p - log_q) } else { 0.0 }
        });
        assert_close(&[p.relative_entropy(&q).unwrap()], &[terms.sum()], 1e-6);
        assert_error(p.to::<Natural>(), ErrorKind::Unsupported, &["exponential family"]);
        assert_error(p.fisher_information(), ErrorKind::Unsupported, &[]);
        assert_error(p.fisher_rao_distance(&q), ErrorKind::Unsupported, &[]);
    });
}

macro_rules! laws {
    ($($name:ident: $family:expr;)*) => {$(
        #[test]
        fn $name() {
            check_family_properties($family);
        }
    )*};
}

laws! {
    bernoulli: Bernoulli;
    categorical: Categorical::new(5);
    one_category: Categorical::new(Const::<1>);
    poisson: Poisson;
    normal: Normal;
    known_variance: Normal::known_variance(2.5).unwrap();
    full_covariance_in_the_plane: MultivariateNormal::new(Const::<2>);
    full_covariance: MultivariateNormal::new(6);
    diagonal_covariance: MultivariateNormal::diagonal(2);
    isotropic_covariance: MultivariateNormal::isotropic(3);
    constrained_covariance: ConstrainedNormal::new(2, CovarianceStructure::VEI);
    known_covariance: MultivariateNormal::known(&matrix![2.0, -0.7; -0.7, 1.0]).unwrap();
    student_t: StudentT;
    student_t_with_known_degrees: StudentT.known_degrees(7.0);
    multivariate_student_t: MultivariateStudentT::new(3);
    gamma_poisson: GammaPoisson;
    binomial: Binomial::new(12);
    multinomial: Multinomial::new(9, 4);
    geometric: Geometric;
    negative_binomial: NegativeBinomial::new(2.5);
    conway_maxwell_poisson: ConwayMaxwellPoisson;
    exponential: Exponential;
    gamma: Gamma;
    beta: Beta;
    dirichlet: Dirichlet::new(3);
    log_normal: LogNormal;
    inverse_gaussian: InverseGaussian;
    wishart: Wishart::new(2);
    von_mises: VonMises;
    von_mises_fisher: VonMisesFisher::new(Const::<3>);
    pair: Pair(Poisson, Normal);
    product_of_the_rest: Replicated::new(Pair(Pair(LogNormal, Gamma), Pair(Multinomial::new(3, 2), Pair(VonMisesFisher::new(2), VonMises))), 2);
    mixture_of_the_rest: Mixture::of(Pair(Pair(Beta, LogNormal), Pair(Gamma, VonMises)), 2);
    nested_products: Pair(Replicated::new(Pair(MultivariateNormal::new(2), Categorical::new(3)), 2), Replicated::new(Bernoulli, Const::<5>));
    run_time_product: create_product();
    mixture: Mixture::of(Normal, 3);
    mixture_of_one: Mixture::of(Poisson, 1);
    mixture_of_products: Mixture::of(Pair(Poisson, Bernoulli), Const::<2>);
    mixture_of_mixtures: Mixture::of(Mixture::of(Poisson, 2), 2);
    product_of_mixtures: Pair(Mixture::of(Poisson, 2), Normal);
}
