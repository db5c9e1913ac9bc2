//! What the examples share: flags, files, figures and progress bars.

pub mod categories;
pub mod family;
pub mod figure;
pub mod fitted;
pub mod images;
pub mod pendulum;
pub mod regression;
pub mod shipped;
pub mod source;
pub mod table;

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use goal::ErrorKind;
use goal::gibbs::TrainOptions;
use goal::optimize::{Options, Progress};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::{Value, json};

/// The flags of every example.
#[derive(clap::Args)]
pub struct Shared {
    /// The directory for the figure
    #[arg(long, default_value = "target/figures")]
    pub out: PathBuf,
    /// The seed of every random choice
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
    /// Print one JSON object and nothing else
    #[arg(long)]
    pub json: bool,
}

/// An example's findings, for people and for programs.
pub struct Findings {
    pub text: String,
    pub json: Value,
    pub figure: figure::Figure,
}

pub struct CliError {
    pub kind: &'static str,
    pub message: String,
}

pub type Result<T> = std::result::Result<T, CliError>;

impl CliError {
    pub fn bad_file(message: impl ToString) -> Self {
        Self { kind: "bad_file", message: message.to_string() }
    }

    pub fn bad_flag(message: impl ToString) -> Self {
        Self { kind: ErrorKind::InvalidParameter.as_str(), message: message.to_string() }
    }
}

impl From<goal::Error> for CliError {
    fn from(error: goal::Error) -> Self {
        let kind = match error.kind() {
            ErrorKind::Boundary | ErrorKind::Overflow => ErrorKind::DegenerateData,
            ErrorKind::ShapeMismatch | ErrorKind::Unsupported => ErrorKind::InvalidParameter,
            kind => kind,
        };
        Self { kind: kind.as_str(), message: error.to_string() }
    }
}

/// Parses the flags, runs the example, draws its figure and prints what it found or why not.
pub fn main<Flags: clap::Parser>(
    shared: fn(&Flags) -> &Shared,
    run: fn(&Flags) -> Result<Findings>,
) -> ExitCode {
    let as_json = std::env::args_os().any(|argument| argument == "--json");
    let flags = match Flags::try_parse() {
        Err(help) if !help.use_stderr() => help.exit(),
        flags => flags.map_err(|error| {
            CliError::bad_flag(error.to_string().trim_start_matches("error: ").trim())
        }),
    };
    let output = flags.and_then(|flags| {
        let Findings { text, mut json, figure } = run(&flags)?;
        let path = figure.save(&shared(&flags).out)?;
        json["figure"] = json!(path.to_string_lossy());
        Ok(if as_json {
            json.to_string()
        } else {
            format!("{text}\n\nThe figure is in {}", path.display())
        })
    });
    match &output {
        Ok(output) => println!("{output}"),
        Err(CliError { kind, message }) if as_json => {
            println!("{}", json!({"error": kind, "message": message}))
        }
        Err(CliError { message, .. }) => eprintln!("error: {message}"),
    }
    ExitCode::from(u8::from(output.is_err()))
}

/// Options with the seed, and a progress display on standard error once the work takes a while.
pub fn options<'a, Method: Default>(shared: &Shared) -> Options<'a, Method> {
    Options::new().seed(shared.seed).on_progress(create_progress_callback())
}

/// A callback that shows the progress on standard error after the first second, until it is dropped.
pub fn create_progress_callback() -> impl FnMut(&Progress) -> ControlFlow<()> {
    let bar = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
    move |progress| {
        if bar.elapsed() > Duration::from_secs(1) {
            bar.set_message(progress.to_string());
            bar.tick();
        }
        ControlFlow::Continue(())
    }
}

/// Training options with the seed, and a progress bar.
pub fn training<'a>(shared: &Shared, name: &'static str) -> TrainOptions<'a> {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {eta}")
        .unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = ProgressBar::no_length()
        .with_style(style)
        .with_message(name)
        .with_finish(ProgressFinish::AndClear);
    TrainOptions::new().seed(shared.seed).on_progress(move |progress| {
        if let Some(steps) = progress.planned.filter(|_| progress.iteration % 64 == 0) {
            bar.set_length(steps as u64);
            bar.set_position(progress.iteration as u64);
        }
        ControlFlow::Continue(())
    })
}

/// A sign of life on standard error, until it is dropped.
pub fn spinner(message: &'static str) -> ProgressBar {
    let bar =
        ProgressBar::new_spinner().with_message(message).with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(200));
    bar
}

/// The parser of a flag that must be at least 1.
pub fn size() -> clap::builder::RangedU64ValueParser<usize> {
    (1..).into()
}

/// Five significant digits.
pub fn number(x: f64) -> String {
    match x.abs() {
        0.0 => "0".into(),
        size if (1e-3..1e9).contains(&size) => {
            format!("{x:.*}", (4.0 - size.log10().floor()).max(0.0) as usize)
        }
        _ => format!("{x:.4e}"),
    }
}
