//! Fits one mixture of normals across the processes of an MPI job:
//!
//! `cargo build --release --features mpi --example cluster && mpirun -n 2 target/release/examples/cluster`

pub mod common;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use common::figure::{Figure, Panel};
use common::source::Source;
use common::table::Table;
use common::{CliError, Findings, Result, Shared};
use goal::mpi::topology::SimpleCommunicator;
use goal::mpi::traits::{Communicator, CommunicatorCollectives};
use goal::mpi::{Threading, initialize_with_threading};
use goal::prelude::*;
use goal::shards::{Cluster, agree};
use serde_json::json;

/// Fits one mixture of normals across the processes of an MPI job
#[derive(Parser)]
struct Flags {
    /// CSV files with the same header, which are dealt to the ranks [default: a simulation]
    files: Vec<PathBuf>,
    /// The columns to use, by name [default: all]
    #[arg(long, value_delimiter = ',')]
    columns: Vec<String>,
    /// The character between cells
    #[arg(long, default_value_t = ',')]
    separator: char,
    /// The number of components
    #[arg(long, default_value_t = 3, value_parser = common::size())]
    components: usize,
    #[command(flatten)]
    shared: Shared,
}

fn main() -> ExitCode {
    let report = || common::main::<Flags>(|flags| &flags.shared, run);
    let Ok(flags) = Flags::try_parse() else { return report() };
    let Some((universe, _)) = initialize_with_threading(Threading::Funneled) else {
        return ExitCode::FAILURE;
    };
    match universe.world().rank() {
        0 => report(),
        _ => ExitCode::from(u8::from(run(&flags).is_err())),
    }
}

fn run(flags: &Flags) -> Result<Findings> {
    let world = SimpleCommunicator::world();
    let (rank, ranks) = (world.rank() as usize, world.size() as usize);
    let own = |count: usize| rank * count / ranks..(rank + 1) * count / ranks;
    let shard = match flags.files.is_empty() {
        true => own(40).map(|chunk| simulate(flags.shared.seed, chunk)).collect(),
        false => flags.files[own(flags.files.len())].iter().map(|file| read(flags, file)).collect(),
    };
    let tables: Vec<Table> = agree(&world, shard)?;
    let width = common_width(&world, &tables)?;
    let rows: Vec<_> = tables.iter().map(Table::rows).collect();

    let chunks = Cluster::new(&world, || rows.iter().map(Observations::with_missing));
    let family = Mixture::of(MultivariateNormal::new(width), flags.components);
    let fit = family.fit_chunks(chunks, common::options(&flags.shared))?;

    let mut text = format!("a mixture of {} across {ranks} ranks\n{fit}\n", flags.components);
    for (weight, component) in fit.model.weights().iter().zip(fit.model.components()) {
        text += &format!("\nweight {weight:.4} at {:.3?}", component.mean().as_slice());
    }
    if flags.files.is_empty() {
        text += "\nthe rows were drawn with weights 0.5, 0.3 and 0.2 at [0, 0], [3, 3] and [6, 0]";
    }
    let json = json!({
        "log_likelihood": fit.log_likelihood, "converged": fit.report.converged(), "ranks": ranks,
        "rows": fit.observations, "weights": fit.model.weights(), "coordinates": fit.model.coords(),
    });
    let shortfalls = fit.report.trace.iter().map(|level| level - fit.log_likelihood);
    let trace = (0..).map(f64::from).zip(shortfalls).collect();
    let trace_panel =
        Panel::new("EM on all the ranks", "iteration", "log-likelihood, less the last")
            .line("from the best fit to a sample", trace);
    Ok(Findings { text, json, figure: Figure { name: "cluster", panels: vec![trace_panel] } })
}

/// Each chunk has its own seed, so the data are the same on any number of ranks.
fn simulate(seed: u64, chunk: usize) -> goal::Result<Table> {
    let part = |x, y| MultivariateNormal::with(&dvector![x, y], &dmatrix![1.5, 0.4; 0.4, 1.0]);
    let truth =
        Mixture::with([0.5, 0.3, 0.2], &[part(0.0, 0.0)?, part(3.0, 3.0)?, part(6.0, 0.0)?])?;
    let rows =
        truth.sample(25_000, &mut seeded(seed.wrapping_mul(40).wrapping_add(chunk as u64)))?;
    let mut table = Table::default();
    (table.names, table.cells) =
        (vec!["x".into(), "y".into()], rows.transpose().as_slice().to_vec());
    Ok(table)
}

fn read(flags: &Flags, file: &std::path::Path) -> goal::Result<Table> {
    let source = Source {
        file: Some(file.into()),
        columns: flags.columns.clone(),
        separator: flags.separator,
    };
    let checked = source.load(None).and_then(|table| {
        // Only this rank can say which line of its file a bad row is on.
        let any = MultivariateNormal::with_variance(&DVector::zeros(table.names.len()), 1.0)?;
        any.statistics(&table.rows().with_missing()).map_err(|error| table.explain(error))?;
        Ok(table)
    });
    checked.map_err(|CliError { kind, message }| {
        let kind = if kind == ErrorKind::NonFiniteInput.as_str() {
            ErrorKind::NonFiniteInput
        } else {
            ErrorKind::BadFile
        };
        goal::Error::new(kind, format!("{}: {message}", file.display()))
    })
}

/// The number of columns, if every table on every rank names them alike.
fn common_width(world: &SimpleCommunicator, tables: &[Table]) -> Result<usize> {
    let mark = |table: &Table| {
        let hash = BuildHasherDefault::<DefaultHasher>::new()
            .hash_one(table.names.join("\n").to_lowercase());
        [table.names.len() as u64, hash]
    };
    let mut marks = vec![[0; 2]; world.size() as usize];
    world.all_gather_into(&tables.first().map_or([0; 2], mark)[..], marks.as_flattened_mut());
    let first = marks.into_iter().find(|mark| mark[0] > 0).unwrap_or_default();
    let differs = tables.iter().find(|table| mark(table) != first).map(|table| {
        let reason = format!(
            "{} has other columns than the first file: name them with --columns",
            table.title
        );
        goal::Error::new(ErrorKind::BadFile, reason)
    });
    Ok(agree(world, differs.map_or(Ok(first[0] as usize), Err))?)
}
