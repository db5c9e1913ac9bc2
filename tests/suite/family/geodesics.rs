//! Fisher-Rao, exponential and mixture geodesics.

use goal::Result;
use goal::prelude::*;

type Distribution<F> = Point<Standard, F>;

/// `F` as a user would write it: with the metric, and none of the closed-form geodesics.
#[derive(Clone, Debug, PartialEq)]
struct Numerical<F>(F);

impl<F: Parametrized> Manifold for Numerical<F> {
    fn dim(&self) -> usize {
        self.0.dim()
    }
}

impl<F: Parametrized> ExponentialFamily for Numerical<F> {
    fn width(&self) -> usize {
        self.0.width()
    }
    fn support(&self, column: usize) -> Support {
        self.0.support(column)
    }
    fn statistic(&self, x: &[f64], out: &mut [f64]) {
        self.0.statistic(x, out);
    }
    fn log_base_measure(&self, x: &[f64]) -> f64 {
        self.0.log_base_measure(x)
    }
    fn is_natural(&self, theta: &[f64]) -> bool {
        self.0.is_natural(theta)
    }
}

impl<F: Parametrized> Legendre for Numerical<F> {
    fn log_partition<S: Scalar>(&self, theta: &[S]) -> S {
        self.0.log_partition(theta)
    }
}

impl<F: Parametrized> DuallyFlat for Numerical<F> {}
impl<F: Parametrized> Parametrized for Numerical<F> {}

fn to_numerical<F: Parametrized>(p: &Distribution<F>) -> Result<Point<Natural, Numerical<F>>> {
    Numerical(p.manifold().clone()).natural(p.to::<Natural>()?.coords())
}

/// The Fisher length of `path`, by five-point Gauss-Legendre rules on central differences.
fn integrate_length<F: Parametrized>(path: &dyn Fn(f64) -> Result<Distribution<F>>) -> Result<f64> {
    const INTERVAL_COUNT: u32 = 2;
    let offset = 2.0 * (10.0_f64 / 7.0).sqrt();
    let [inner, outer] = [-1.0, 1.0].map(|sign: f64| {
        ((5.0 + sign * offset).sqrt() / 3.0, (322.0 - sign * 13.0 * 70.0_f64.sqrt()) / 900.0)
    });
    let rule = [(0.0, 128.0 / 225.0), inner, outer, (-inner.0, inner.1), (-outer.0, outer.1)];
    let (width, spacing, mut length) = (1.0 / f64::from(INTERVAL_COUNT), 5e-4, 0.0);
    for interval in 0..INTERVAL_COUNT {
        for (node, weight) in rule {
            let time = width * (f64::from(interval) + 0.5 + 0.5 * node);
            let before = path(time - spacing)?.to::<Natural>()?;
            let change = before.displacement(&path(time + spacing)?.to::<Natural>()?)?;
            let midpoint = before.manifold().natural(
                (before.coords().iter().zip(change.coords()))
                    .map(|(theta, change)| theta + 0.5 * change)
                    .collect::<Vec<_>>(),
            )?;
            length += 0.25 * width * weight * midpoint.norm(&change)? / spacing;
        }
    }
    Ok(length)
}

fn check_metric_laws<F: Parametrized>([p, q, r]: &[Distribution<F>; 3]) -> Result<()> {
    let distance = p.fisher_rao_distance(q)?;
    assert_eq!(p.fisher_rao_distance(p)?, 0.0);
    assert_relative_eq!(q.fisher_rao_distance(p)?, distance, max_relative = 1e-8);
    assert!(distance <= (p.fisher_rao_distance(r)? + r.fisher_rao_distance(q)?) * (1.0 + 1e-8));

    let between = p.fisher_rao_geodesic(q, 0.3)?;
    assert_relative_eq!(p.fisher_rao_distance(&between)?, 0.3 * distance, max_relative = 1e-7);
    assert_relative_eq!(between.fisher_rao_distance(q)?, 0.7 * distance, max_relative = 1e-7);
    assert!(p.fisher_rao_geodesic(&between, 2.0)?.fisher_rao_distance(q)? < 0.400_001 * distance);

    let (from, to) = (p.to::<Natural>()?, q.to::<Natural>()?);
    let velocity = from.log(&to)?;
    assert_relative_eq!(from.norm(&velocity)?, distance, max_relative = 1e-7);
    assert!(from.exp(&velocity)?.distance(&to)? < 1e-6 * distance);

    let near = p.exponential_geodesic(q, 1e-5)?;
    let divergence = p.relative_entropy(&near)? + near.relative_entropy(p)?;
    assert_relative_eq!(p.fisher_rao_distance(&near)?.powi(2), divergence, max_relative = 1e-4);
    Ok(())
}

fn check_path_lengths<F: Parametrized>(p: &Distribution<F>, q: &Distribution<F>) -> Result<()> {
    let distance = p.fisher_rao_distance(q)?;
    let length = integrate_length(&|time| p.fisher_rao_geodesic(q, time))?;
    assert_relative_eq!(length, distance, max_relative = 1e-5);
    let exponential_length = integrate_length(&|time| p.exponential_geodesic(q, time))?;
    let mixture_length = integrate_length(&|time| p.mixture_geodesic(q, time))?;
    assert!(distance <= exponential_length.min(mixture_length) * (1.0 + 1e-3));
    if p.manifold().dim() == 1 {
        assert_relative_eq!(exponential_length, distance, max_relative = 1e-3);
    }

    let (from, to) = (p.to::<Natural>()?, q.to::<Natural>()?);
    let step = from.displacement(&p.exponential_geodesic(q, 0.7)?.to::<Natural>()?)?;
    assert_relative_eq!(step, from.displacement(&to)? * 0.7, epsilon = 1e-10);
    let (from, to) = (p.to::<Mean>()?, q.to::<Mean>()?);
    let step = from.displacement(&p.mixture_geodesic(q, 0.7)?.to::<Mean>()?)?;
    assert_relative_eq!(step, from.displacement(&to)? * 0.7, epsilon = 1e-8);
    Ok(())
}

fn check_against_numerical<F: Parametrized>(
    p: &Distribution<F>,
    q: &Distribution<F>,
) -> Result<()> {
    let (from, to, distance) = (to_numerical(p)?, to_numerical(q)?, p.fisher_rao_distance(q)?);
    assert_relative_eq!(from.distance(&to)?, distance, max_relative = 1e-8);
    let velocity = p.to::<Natural>()?.log(&q.to::<Natural>()?)?;
    let velocity = Tangent::new(from.manifold().clone(), velocity.coords())?;
    assert!(from.norm(&from.log(&to)?.plus(&-velocity.clone())?)? < 1e-7 * distance);
    assert!(from.exp(&velocity)?.distance(&to)? < 1e-7 * distance);
    let expected = to_numerical(&p.fisher_rao_geodesic(q, 0.4)?)?;
    assert!(from.fisher_rao_geodesic(&to, 0.4)?.fisher_rao_distance(&expected)? < 1e-7 * distance);
    Ok(())
}

/// Defines a test of every law on three distributions that `$create` draws, given a source of numbers that
/// are uniform from 0.5 to 2.
macro_rules! test_families {
    ($($name:ident: |$draw:ident| $create:expr;)*) => {$(
        #[test]
        fn $name() -> Result<()> {
            let mut rng = seeded(0);
            let mut $draw = || rng.random_range(0.5..2.0_f64);
            let points = [$create?, $create?, $create?];
            check_metric_laws(&points)?;
            check_path_lengths(&points[0], &points[1])?;
            check_against_numerical(&points[1], &points[2])
        }
    )*};
}

fn draw_dense_normal(
    column_count: usize,
    mean_scale: f64,
    draw: &mut dyn FnMut() -> f64,
) -> Result<Distribution<MultivariateNormal>> {
    let root = DMatrix::from_fn(column_count, column_count, |_, _| draw() - 1.25);
    let covariance = &root * root.transpose() + DMatrix::identity(column_count, column_count) * 0.3;
    let mean = DVector::from_fn(column_count, |_, _| mean_scale * (draw() - 1.25));
    MultivariateNormal::with(&mean, &covariance)
}

test_families! {
    bernoulli_obeys_laws: |draw| Bernoulli::with(0.4 * draw());
    binomial_obeys_laws: |draw| Binomial::with(7, 0.4 * draw());
    categorical_obeys_laws: |draw| Categorical::with_logits([draw(), draw(), draw(), draw()]);
    multinomial_obeys_laws: |draw| Multinomial::new(5, 3).natural([draw(), -draw()])?.to::<Standard>();
    poisson_obeys_laws: |draw| Poisson::with(5.0 * draw());
    geometric_obeys_laws: |draw| Geometric::with(0.4 * draw());
    negative_binomial_obeys_laws: |draw| NegativeBinomial::with(2.5, 0.4 * draw());
    conway_maxwell_obeys_laws: |draw| ConwayMaxwellPoisson::with(1.0 + draw(), 0.5 + draw());
    exponential_obeys_laws: |draw| Exponential::with(draw());
    gamma_obeys_laws: |draw| Gamma::with(2.0 * draw(), draw());
    beta_obeys_laws: |draw| Beta::with(draw(), 3.0 * draw());
    dirichlet_obeys_laws: |draw| Dirichlet::with([draw(), draw(), 3.0 * draw()]);
    von_mises_obeys_laws: |draw| VonMises::with(draw(), 2.0 * draw());
    von_mises_fisher_obeys_laws:
        |draw| VonMisesFisher::new(3).natural([draw(), -draw(), 3.0 * draw()])?.to::<Standard>();
    normal_obeys_laws: |draw| Normal::with(2.0 * draw(), draw());
    log_normal_obeys_laws: |draw| LogNormal::with(draw(), draw());
    diagonal_normal_obeys_laws:
        |draw| MultivariateNormal::with_variances(&dvector![draw(), draw()], &dvector![draw(), draw()]);
    isotropic_normal_obeys_laws:
        |draw| MultivariateNormal::with_variance(&dvector![draw(), draw(), draw()], draw());
    known_normal_obeys_laws:
        |draw| MultivariateNormal::known(&dmatrix![2.0, 0.5; 0.5, 1.0])?.with_mean(&dvector![draw(), draw()]);
    dense_normal_obeys_laws: |draw| draw_dense_normal(3, 1.0, &mut draw);
    product_obeys_laws: |draw| Replicated::join(&[
        Pair::join(&Categorical::with_logits([draw(), draw()])?, &Normal::with(draw(), draw())?),
        Pair::join(&Categorical::with_logits([draw(), draw()])?, &Normal::with(draw(), draw())?),
    ]);
}

#[test]
fn distant_points_obey_metric_laws() -> Result<()> {
    let gammas = [Gamma::with(0.1, 1.0)?, Gamma::with(1000.0, 3.0)?, Gamma::with(5.0, 1e-3)?];
    let (p, q) = (&gammas[0], &gammas[1]);
    let (distance, midpoint) = (p.fisher_rao_distance(q)?, p.fisher_rao_geodesic(q, 0.5)?);
    assert_relative_eq!(midpoint.fisher_rao_distance(q)?, 0.5 * distance, max_relative = 1e-8);
    assert!(distance <= p.fisher_rao_distance(&gammas[2])? + gammas[2].fisher_rao_distance(q)?);

    let (p, q) = (Gamma::with(2.0, 1e-10)?, Gamma::with(3.0, 1e10)?);
    assert_relative_eq!(
        p.fisher_rao_distance(&q)?,
        q.fisher_rao_distance(&p)?,
        max_relative = 1e-8
    );

    let (p, q) = (Normal::with(0.0, 1e-2)?, Normal::with(30.0, 1.0)?);
    let numerical = to_numerical(&p)?.distance(&to_numerical(&q)?)?;
    assert_relative_eq!(numerical, p.fisher_rao_distance(&q)?, max_relative = 1e-8);

    let mut rng = seeded(1);
    let mut create = || draw_dense_normal(20, 30.0, &mut || rng.random_range(0.5..2.0));
    check_metric_laws(&[create()?, create()?, create()?])
}

#[test]
fn distances_do_not_depend_on_units() -> Result<()> {
    let compute_distances = |unit: f64| -> Result<[f64; 3]> {
        let create_dense = |mean: [f64; 2], correlation: f64| {
            let covariance = dmatrix![unit * unit, correlation * unit; correlation * unit, 1.0];
            MultivariateNormal::with(&dvector![mean[0] * unit, mean[1]], &covariance)
        };
        Ok([
            Gamma::with(2.0, unit)?.fisher_rao_distance(&Gamma::with(9.0, 0.5 * unit)?)?,
            Normal::with(unit, unit * unit)?
                .fisher_rao_distance(&Normal::with(0.0, 3.0 * unit * unit)?)?,
            create_dense([0.0, 1.0], 0.5)?.fisher_rao_distance(&create_dense([2.0, 0.0], -0.3)?)?,
        ])
    };
    let expected = compute_distances(1.0)?;
    for unit in [1e-6, 1e6] {
        assert_relative_eq!(compute_distances(unit)?[..], expected[..], max_relative = 1e-8);
    }
    Ok(())
}

#[test]
fn large_means_and_small_differences_keep_precision() -> Result<()> {
    let (p, q) = (Normal::with(1e8, 1.0)?, Normal::with(1e8 + 2.0, 1.0)?);
    let expected = Normal::with(0.0, 1.0)?.fisher_rao_distance(&Normal::with(2.0, 1.0)?)?;
    assert_relative_eq!(p.fisher_rao_distance(&q)?, expected, max_relative = 1e-14);
    assert_relative_eq!(p.mixture_geodesic(&q, 0.5)?.variance(), 2.0, max_relative = 1e-14);
    // The geodesic is the half-ellipse `(μ - centre)² / 2 + σ² = constant`.
    assert_relative_eq!(p.fisher_rao_geodesic(&q, 0.5)?.variance(), 1.5, max_relative = 1e-14);

    let change = 0.5_f64.powi(40);
    let distances = [
        Poisson::with(1.0)?.fisher_rao_distance(&Poisson::with(1.0 + change)?)?,
        Exponential::with(1.0)?.fisher_rao_distance(&Exponential::with(1.0 + change)?)?,
        Gamma::with(1.0, 1.0)?.fisher_rao_distance(&Gamma::with(1.0, 1.0 + change)?)?,
        Normal::with(0.0, 1.0)?.fisher_rao_distance(&Normal::with(change, 1.0)?)?,
    ];
    assert_relative_eq!(distances[..], [change; 4][..], epsilon = 0.0, max_relative = 1e-11);
    Ok(())
}

#[test]
fn boundary_is_at_finite_distance() -> Result<()> {
    let (p, q) = (Categorical::with([1.0, 0.0, 0.0])?, Categorical::with([0.0, 1.0, 0.0])?);
    assert_relative_eq!(p.fisher_rao_distance(&q)?, std::f64::consts::PI, epsilon = 1e-14);
    for midpoint in [p.fisher_rao_geodesic(&q, 0.5)?, p.mixture_geodesic(&q, 0.5)?] {
        assert_relative_eq!(midpoint.probabilities()[..], [0.5, 0.5, 0.0][..], epsilon = 1e-14);
    }
    assert_eq!(p.fisher_rao_geodesic(&q, 1.0)?, q);
    let (certain, other) = (Geometric::with(1.0)?, Geometric::with(0.75)?);
    assert_relative_eq!(
        certain.fisher_rao_distance(&other)?,
        2.0 * 0.5_f64.atanh(),
        epsilon = 1e-14
    );
    assert_relative_eq!(
        Poisson::with(0.0)?.fisher_rao_geodesic(&Poisson::with(4.0)?, 0.5)?.rate(),
        1.0
    );
    Ok(())
}

#[test]
fn geodesics_that_leave_the_domain_fail() -> Result<()> {
    let (p, q) = (Poisson::with(4.0)?, Poisson::with(1.0)?);
    let (coin, other_coin) = (Bernoulli::with(0.5)?, Bernoulli::with(0.7)?);
    let (wide, narrow) = (Normal::with(0.0, 2.0)?, Normal::with(0.0, 1.0)?);
    let errors = [
        p.fisher_rao_geodesic(&q, 2.5).unwrap_err(),
        p.mixture_geodesic(&q, 2.0).unwrap_err(),
        p.exponential_geodesic(&Poisson::with(0.0)?, 0.5).unwrap_err(),
        to_numerical(&p)?.fisher_rao_geodesic(&to_numerical(&q)?, 2.5).unwrap_err(),
        coin.fisher_rao_geodesic(&other_coin, 5.0).unwrap_err(),
        coin.fisher_rao_geodesic(&other_coin, 31.0).unwrap_err(),
        coin.to::<Natural>()?.exp(&Tangent::new(Bernoulli, [4.0])?).unwrap_err(),
        wide.mixture_geodesic(&narrow, 3.0).unwrap_err(),
        narrow.exponential_geodesic(&wide, 3.0).unwrap_err(),
    ];
    assert_eq!(errors.map(|error| error.kind()), [ErrorKind::Boundary; 9]);
    assert_eq!(p.mixture_geodesic(&q, f64::NAN).unwrap_err().kind(), ErrorKind::InvalidParameter);
    Ok(())
}

#[test]
fn families_with_latent_columns_are_refused() -> Result<()> {
    let family = Mixture::of(Poisson, 2);
    let (p, q) = (family.natural([0.1, 0.2, 0.3])?, family.natural([0.3, 0.1, 0.2])?);
    let errors = [
        p.fisher_rao_distance(&q).unwrap_err(),
        p.mixture_geodesic(&q, 0.5).unwrap_err(),
        p.log(&q).unwrap_err(),
    ];
    assert_eq!(errors.map(|error| error.kind()), [ErrorKind::Unsupported; 3]);
    Ok(())
}

#[test]
fn sizes_are_checked() -> Result<()> {
    let (p, q) = (Dirichlet::with([1.0; 65])?, Dirichlet::with([2.0; 65])?);
    assert_eq!(p.fisher_rao_distance(&q).unwrap_err().kind(), ErrorKind::Unsupported);
    let error = p.fisher_rao_distance(&Dirichlet::with([1.0; 3])?).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ShapeMismatch);
    Ok(())
}

#[test]
fn wrapped_family_is_a_factor_of_a_cartesian_product() -> Result<()> {
    let (p, q) = (Gamma::with(2.0, 1.0)?, Gamma::with(5.0, 0.5)?);
    let line = Euclidean::new(1);
    let from = Pair::join(&line.cartesian([0.0])?, &p.to_fisher_rao()?);
    let to = Pair::join(&line.cartesian([3.0])?, &q.to_fisher_rao()?);
    assert_relative_eq!(from.distance(&to)?, p.fisher_rao_distance(&q)?.hypot(3.0));
    let midpoint = from.geodesic(&to, 0.5)?.split().1.to_distribution()?;
    assert_relative_eq!(midpoint, p.fisher_rao_geodesic(&q, 0.5)?, max_relative = 1e-7);

    let (wrapped, natural) = (p.to_fisher_rao()?, p.to::<Natural>()?);
    let gradient = wrapped.sharp(&wrapped.differential(|x| x[0] * x[1])?)?;
    assert_eq!(gradient.coords(), natural.sharp(&natural.differential(|x| x[0] * x[1])?)?.coords());
    Ok(())
}
