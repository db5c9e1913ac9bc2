//! Finds a principal subspace on the Grassmannian, or the Karcher mean of covariance matrices.

pub mod common;

use std::f64::consts::TAU;

use common::figure::{Figure, Panel, Points, grid, sample_normal_density};
use common::shipped::IRIS;
use common::source::Source;
use common::table::Table;
use common::{CliError, Findings, Result, Shared, number};
use goal::prelude::*;
use serde_json::json;

/// A column is collinear if the earlier ones leave at most this fraction of its standard deviation.
const COLLINEARITY_TOLERANCE: f64 = 1e-6;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Task {
    /// The subspace that holds the most variance
    Pca,
    /// The mean of the groups' covariances under the affine-invariant metric
    Karcher,
}

/// Optimizes on a curved manifold, for a CSV file or for Fisher's irises
#[derive(clap::Parser)]
struct Flags {
    #[command(flatten)]
    source: Source,
    /// The problem to solve
    #[arg(long, value_enum, default_value = "pca")]
    task: Task,
    /// For pca, the dimension of the subspace [default: 2, or 1 for one column]
    #[arg(long)]
    rank: Option<usize>,
    /// For karcher, the column that labels the groups [default: the irises' species]
    #[arg(long, value_name = "COLUMN")]
    group: Option<String>,
    #[command(flatten)]
    shared: Shared,
}

fn main() -> std::process::ExitCode {
    common::main::<Flags>(|flags| &flags.shared, run)
}

fn run(flags: &Flags) -> Result<Findings> {
    match (flags.task, flags.rank, flags.group.as_deref()) {
        (Task::Pca, _, None) => find_subspace(flags),
        (Task::Pca, _, Some(_)) => Err(CliError::bad_flag("--group needs --task karcher")),
        (Task::Karcher, Some(_), _) => Err(CliError::bad_flag("--rank needs --task pca")),
        (Task::Karcher, _, Some(group)) => average_covariances(flags, group),
        (Task::Karcher, ..) if flags.source.file.is_none() => average_covariances(flags, "species"),
        (Task::Karcher, ..) => Err(CliError::bad_flag("--task karcher needs --group COLUMN")),
    }
}

fn find_subspace(flags: &Flags) -> Result<Findings> {
    let table = flags.source.load(Some(&IRIS))?;
    table.require_complete()?;
    let size = table.names.len();
    let rank = flags.rank.unwrap_or(size.min(2));
    let range = format_args!("from 1 to the number of columns, {size}");
    goal::Error::require((1..=size).contains(&rank), "--rank", rank, range)?;
    let centered = table.center_columns()?;
    let covariance = centered.tr_mul(&centered) / table.len() as f64;

    let start = Grassmann::new(size, rank).random_point(&mut seeded(flags.shared.seed))?;
    let loss = Loss::new(&start, |basis| -basis.dot(&covariance * basis))?;
    // Columns in different units make the Hessian too ill-conditioned for L-BFGS.
    let options = common::options(&flags.shared);
    let found = minimize_with(start, TrustRegion::new(), |point| loss.evaluate(point), options)?;

    let mut eigenvalues = Vec::from_iter(covariance.symmetric_eigenvalues().iter().copied());
    eigenvalues.sort_by(|a, b| b.total_cmp(a));
    let (objective, exact) = (found.loss.abs(), eigenvalues[..rank].iter().sum::<f64>());
    // Any basis represents the subspace. The figure uses the one along the principal axes.
    let basis = found.point.to_matrix();
    let axes = &basis * (basis.tr_mul(&covariance) * &basis).svd(true, false).u.expect("requested");
    let scores = centered * &axes;

    let text = format!(
        "{}: the principal subspace of rank {rank}, in {size} columns\n{}\n\n\
         variance in the subspace        {objective:.9e}\n\
         sum of the largest eigenvalues  {exact:.9e}\n\
         total variance                  {:.9e}",
        table.title,
        found.report,
        covariance.trace()
    );
    let json = json!({
        "objective": objective, "exact": exact, "converged": found.report.converged(),
        "columns": table.names, "axes": Vec::from_iter(axes.as_slice().chunks(size)),
    });
    let second_axis = if rank > 1 { "second principal axis" } else { "row" };
    let get_point = |i| (scores[(i, 0)], if rank > 1 { scores[(i, 1)] } else { i as f64 });
    let trace: Points = (0..).map(f64::from).zip(found.report.trace.iter().map(|x| -x)).collect();
    let panels = vec![
        Panel::new(&table.title, "first principal axis", second_axis)
            .dots("projected rows", (0..table.len()).map(get_point).collect()),
        Panel::new("Convergence", "iteration", "variance in the subspace")
            .backdrop("exact maximum", vec![trace.iter().map(|&(x, _)| (x, exact)).collect()])
            .line("trust region", trace),
    ];
    Ok(Findings { text, json, figure: Figure { name: "manifolds", panels } })
}

fn average_covariances(flags: &Flags, group: &str) -> Result<Findings> {
    let groups = flags.source.load_groups(&IRIS, group)?;
    let Table { title, names, .. } = &groups[0].1;
    let labels = Vec::from_iter(groups.iter().map(|(label, _)| format!("{group} {label}")));
    let covariances = (groups.iter().zip(&labels))
        .map(|((_, table), label)| compute_group_covariance(table, label))
        .collect::<Result<Vec<_>>>()?;

    let _spinner = common::spinner("averaging the covariances");
    let manifold = PositiveDefinite::new(names.len());
    let points = covariances.iter().map(|covariance| manifold.point(covariance));
    let points = points.collect::<goal::Result<Vec<_>>>()?;
    let mean = frechet_mean(&points)?;
    let distances = points.iter().map(|x| mean.distance(x)).collect::<goal::Result<Vec<_>>>()?;

    let (mean, objective) = (mean.to_matrix(), distances.iter().map(|x| x * x).sum::<f64>());
    let mut text =
        format!("{title}: the Karcher mean of the covariances of {}\n", names.join(", "));
    for row in mean.row_iter() {
        text += "\n";
        text.extend(row.iter().map(|&x| format!("{:>12}", number(x))));
    }
    text += "\n";
    for (label, &distance) in labels.iter().zip(&distances) {
        text += &format!("\ndistance to {label}: {}", number(distance));
    }
    text += &format!("\nsum of squared distances: {objective:.8}");
    if flags.source.file.is_none() && flags.source.columns.is_empty() {
        text += "\nthe fixed-point iteration in NumPy gives 6.91104161";
    }
    let json = json!({
        "objective": objective, "columns": names, "groups": labels, "distances": distances,
        "mean": Vec::from_iter(mean.as_slice().chunks(names.len())),
    });
    let second_axis = names.get(1).map_or("density", String::as_str);
    let mut panel = Panel::new("Covariances, centered", &names[0], second_axis);
    if groups.len() > 6 {
        panel = panel.backdrop("groups", covariances.iter().map(outline_covariance).collect());
    } else {
        for (label, covariance) in labels.iter().zip(&covariances) {
            panel = panel.line(label, outline_covariance(covariance));
        }
    }
    let panels = vec![panel.line("Karcher mean", outline_covariance(&mean))];
    Ok(Findings { text, json, figure: Figure { name: "manifolds", panels } })
}

/// The covariance with the divisor `n`. If it is singular, the error names the first collinear column.
fn compute_group_covariance(table: &Table, label: &str) -> Result<DMatrix<f64>> {
    let centered = table.center_columns()?;
    let triangle = centered.clone().qr().r();
    let is_collinear = |&j: &usize| {
        j + 1 >= table.len()
            || triangle[(j, j)].abs() <= COLLINEARITY_TOLERANCE * centered.column(j).norm()
    };
    if let Some(column) = (0..centered.ncols()).find(is_collinear) {
        let reason = format!(
            "the covariance of {label}, which begins on this line, is singular: in its {} rows, \
             this column is constant or a linear function of the earlier ones",
            table.len()
        );
        let error = goal::Error::new(ErrorKind::DegenerateData, reason);
        return Err(table.explain(error.at_row(0).at_column(column)));
    }
    Ok(centered.tr_mul(&centered) / table.len() as f64)
}

/// The ellipse at one standard deviation in the first two columns, or the normal density of a single column.
fn outline_covariance(covariance: &DMatrix<f64>) -> Points {
    let deviation = covariance[0].sqrt();
    if covariance.len() == 1 {
        return sample_normal_density(0.0, deviation);
    }
    let slope = covariance[(1, 0)] / deviation;
    let residual = (covariance[(1, 1)] - slope * slope).sqrt();
    grid(0.0, TAU, 120)
        .map(|t| (deviation * t.cos(), slope * t.cos() + residual * t.sin()))
        .collect()
}
