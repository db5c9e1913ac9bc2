//! The default calls that `peers/tables.R` times beside R's packages.
//!
//! `cargo bench --bench tables -- structures FILE` chooses among the 14 covariance structures and 1 to 9
//! components, and `-- classes FILE COUNT` fits latent classes to columns that are all categorical. Each prints its
//! shortest time in seconds, and then the BIC or the log-likelihood. With no arguments, both run on shipped data.

use std::error::Error;
use std::time::Instant;

use goal::prelude::*;

const RUN_COUNT: usize = 5;

fn print_shortest_time(job: impl Fn() -> goal::Result<f64>) -> goal::Result<()> {
    let (mut seconds, mut value) = (f64::INFINITY, f64::NAN);
    for _ in 0..RUN_COUNT {
        let start = Instant::now();
        value = job()?;
        seconds = seconds.min(start.elapsed().as_secs_f64());
    }
    println!("{seconds} {value}");
    Ok(())
}

fn time_structures(frame: &Frame) -> goal::Result<()> {
    let class =
        |structure, k| Mixture::of(ConstrainedNormal::new(frame.names().len(), structure), k);
    print_shortest_time(|| {
        Ok(select_structure(CovarianceStructure::ALL, 1..=9, frame, class)?.fit.bic())
    })
}

fn time_classes(frame: &Frame, class_count: usize) -> goal::Result<()> {
    let frame = frame.with_categorical(frame.names())?;
    print_shortest_time(|| {
        Ok(Mixture::of(Product::infer(&frame)?, class_count).fit(&frame)?.log_likelihood)
    })
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> =
        std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let read_frame = |path: &str| Csv::read(path)?.table();
    match &Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["structures", path] => time_structures(&read_frame(path)?)?,
        ["classes", path, count] => time_classes(&read_frame(path)?, count.parse()?)?,
        [] => {
            time_structures(&read_frame("data/wine.csv")?.drop_columns(["cultivar"])?)?;
            time_classes(&read_frame("data/survey.csv")?, 3)?;
        }
        // `cargo bench FILTER` passes the filter to every target.
        _ => eprintln!("expected `structures FILE` or `classes FILE COUNT`"),
    }
    Ok(())
}
