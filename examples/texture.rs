//! A texture model by minimax entropy, and a new image drawn from it.

pub mod common;

use std::path::PathBuf;

use common::figure::{Figure, Panel};
use common::source::Source;
use common::{Findings, Result, Shared};
use goal::prelude::*;
use goal::texture::quantize;
use serde_json::json;

/// The side of a generated image.
const SIDE: usize = 128;

/// Chooses filters for a texture one at a time, and synthesizes an image with the same histograms
#[derive(clap::Parser)]
struct Flags {
    /// A CSV file with a header, and a row of intensities for each row of pixels [default: a generated pattern]
    file: Option<PathBuf>,
    /// The pattern to generate
    #[arg(long, value_enum, default_value_t = Pattern::Spots, conflicts_with = "file")]
    pattern: Pattern,
    /// The number of grey levels
    #[arg(long, default_value_t = 8)]
    levels: usize,
    /// The maximum number of filters
    #[arg(long, default_value_t = 8)]
    filters: usize,
    #[command(flatten)]
    shared: Shared,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Pattern {
    Spots,
    Stripes,
}

fn main() -> std::process::ExitCode {
    common::main::<Flags>(|flags| &flags.shared, run)
}

/// Dark spots that do not touch on a light background, or wavy diagonal stripes, with some noise.
fn generate_image(pattern: Pattern, rng: &mut impl Rng) -> DMatrix<f64> {
    let mut centres: Vec<[f64; 2]> = Vec::new();
    let find_distance = |centres: &[[f64; 2]], [y, x]: [f64; 2]| {
        centres.iter().map(|centre| (y - centre[0]).hypot(x - centre[1])).fold(f64::MAX, f64::min)
    };
    for _ in 0..1000 {
        let centre = [(); 2].map(|()| rng.random_range(0.0..SIDE as f64));
        centres.extend((find_distance(&centres, centre) > 9.0).then_some(centre));
    }
    DMatrix::from_fn(SIDE, SIDE, |row, column| {
        let (y, x) = (row as f64, column as f64);
        let intensity = match pattern {
            Pattern::Spots => (find_distance(&centres, [y, x]) - 3.0).tanh(),
            Pattern::Stripes => {
                (0.7 * x + 0.4 * y + 2.0 * (0.13 * y).sin() * (0.07 * x).cos()).sin()
            }
        };
        intensity + rng.random_range(-0.15..0.15)
    })
}

fn run(flags: &Flags) -> Result<Findings> {
    let rng = &mut seeded(flags.shared.seed);
    let intensities = match flags.file.clone() {
        None => generate_image(flags.pattern, rng),
        file => {
            let table = Source { file, columns: Vec::new(), separator: ',' }.load(None)?;
            let column_count = table.names.len();
            DMatrix::from_row_slice(table.cells.len() / column_count, column_count, &table.cells)
        }
    };
    let image = quantize(&intensities, flags.levels)?;
    let search = MinimaxEntropy::new(flags.levels).max_filters(flags.filters);
    let fit = search.fit_with(&image, common::training(&flags.shared, "potentials"))?;
    let sample = fit.model.synthesize([SIDE; 2], 100, rng)?;

    let distances = Vec::from_iter(fit.selections.iter().map(|stage| stage.mean_distance_after));
    let names = Vec::from_iter(fit.selections.iter().map(|stage| stage.filter.name()));
    let curve =
        Panel::new("Histograms of all the candidates", "filters", "mean distance from the data")
            .line("samples", (1..).map(f64::from).zip(distances.iter().copied()).collect());
    let corner = image.view((0, 0), (image.nrows().min(SIDE), image.ncols().min(SIDE)));
    let to_shade = |level: f64| 1.0 - level / (flags.levels - 1) as f64;
    let panels = vec![
        Panel::picture("Observed", corner.map(to_shade), ["light", "dark"]),
        Panel::picture("Synthesized", sample.map(to_shade), ["light", "dark"]),
        curve,
    ];
    Ok(Findings {
        text: format!("a distance is the total variation between two histograms\n\n{fit}"),
        json: json!({"filters": names, "stage_distances": distances, "mean_distance": fit.mean_distance}),
        figure: Figure { name: "texture", panels },
    })
}
