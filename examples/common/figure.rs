//! Figures as SVG files.

use std::ops::Range;
use std::path::{Path, PathBuf};

use goal::prelude::{DMatrix, DVector};
use plotters::coord::Shift;
use plotters::prelude::*;

use super::{CliError, Result};

/// The Okabe-Ito colours, which colour-blind readers can tell apart.
const COLOURS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
];
const GREY: RGBColor = RGBColor(175, 175, 175);
const MOST_DOTS: usize = 3000;

pub type Points = Vec<(f64, f64)>;

#[derive(Clone, Copy, PartialEq)]
enum Mark {
    Line,
    Dots,
    Backdrop,
    Outline,
}

pub struct Panel {
    title: String,
    axes: [String; 2],
    series: Vec<(Mark, String, Vec<Points>)>,
    /// Shades from 0 to 1, and what the two ends mean.
    picture: Option<(DMatrix<f64>, [&'static str; 2])>,
}

pub struct Figure {
    pub name: &'static str,
    pub panels: Vec<Panel>,
}

impl Panel {
    pub fn new(title: &str, x: &str, y: &str) -> Self {
        Self {
            title: printable(title),
            axes: [x, y].map(printable),
            series: Vec::new(),
            picture: None,
        }
    }

    /// A picture with the first row on top. A NaN is left blank.
    pub fn picture(title: &str, shades: DMatrix<f64>, ends: [&'static str; 2]) -> Self {
        Self { picture: Some((shades, ends)), ..Self::new(title, "column", "row, from the foot") }
    }

    pub fn line(self, label: &str, points: Points) -> Self {
        self.lines(label, vec![points])
    }

    /// Several curves in one colour.
    pub fn lines(self, label: &str, curves: Vec<Points>) -> Self {
        self.with(Mark::Line, label, curves)
    }

    /// Points with a missing coordinate are left out.
    pub fn dots(self, label: &str, mut points: Points) -> Self {
        points.retain(|(x, y)| !x.is_nan() && !y.is_nan());
        let step = points.len().div_ceil(MOST_DOTS).max(1);
        self.with(Mark::Dots, label, vec![points.into_iter().step_by(step).collect()])
    }

    /// Thin grey curves.
    pub fn backdrop(self, label: &str, curves: Vec<Points>) -> Self {
        self.with(Mark::Backdrop, label, curves)
    }

    /// A curve in the colour of the previous series, with no entry in the legend.
    pub fn outline(self, points: Points) -> Self {
        self.with(Mark::Outline, "", vec![points])
    }

    fn with(mut self, mark: Mark, label: &str, mut curves: Vec<Points>) -> Self {
        curves.iter_mut().for_each(|curve| curve.retain(|(x, y)| x.is_finite() && y.is_finite()));
        self.series.push((mark, printable(label), curves));
        self
    }

    /// The data's range with a margin, and `headroom` more above for the legend.
    fn range(&self, coordinate: fn(&(f64, f64)) -> f64, headroom: f64) -> Range<f64> {
        // The spare width keeps the pixels about square.
        let corners = self.picture.iter().flat_map(|(shades, _)| {
            [(0.0, 0.0), (1.55 * shades.nrows().max(shades.ncols()) as f64, shades.nrows() as f64)]
        });
        let values = || {
            self.series
                .iter()
                .flat_map(|series| &series.2)
                .flatten()
                .copied()
                .chain(corners.clone())
                .map(|point| coordinate(&point))
        };
        let (low, high) =
            (values().reduce(f64::min).unwrap_or(0.0), values().reduce(f64::max).unwrap_or(1.0));
        let span = if high - low > 1e-12 * high.abs() { high - low } else { high.abs().max(1.0) };
        low - 0.04 * span..high + (0.04 + headroom) * span
    }

    fn draw(
        &self,
        area: &DrawingArea<SVGBackend<'_>, Shift>,
    ) -> std::result::Result<(), Box<dyn std::error::Error>> {
        let entry_count = self.series.iter().filter(|series| series.0 != Mark::Outline).count();
        let headroom = 0.06 + 0.07 * (entry_count + 2 * self.picture.iter().len()).min(8) as f64;
        let mut chart = ChartBuilder::on(area)
            .caption(&self.title, ("sans-serif", 20))
            .margin(14)
            .x_label_area_size(44)
            .y_label_area_size(70)
            .build_cartesian_2d(
                self.range(|point| point.0, 0.0),
                self.range(|point| point.1, headroom),
            )?;
        let (across, up) = (chart.x_range(), chart.y_range());
        (chart.configure_mesh().disable_mesh().x_labels(6).y_labels(7))
            .label_style(("sans-serif", 15))
            .x_label_formatter(&|&x| tick(x, &across))
            .y_label_formatter(&|&y| tick(y, &up))
            .x_desc(&self.axes[0])
            .y_desc(&self.axes[1])
            .draw()?;
        if let Some((shades, ends)) = &self.picture {
            let ink = |shade: f64| {
                let [red, green, blue] =
                    [235.0, 215.0, 170.0].map(|depth| (240.0 - depth * shade) as u8);
                RGBColor(red, green, blue).filled()
            };
            let cells = (0..shades.len())
                .map(|at| shades.vector_to_matrix_index(at))
                .filter(|&at| !shades[at].is_nan());
            chart.draw_series(cells.map(|(i, j)| {
                let (x, y) = (j as f64, (shades.nrows() - i) as f64);
                Rectangle::new([(x, y), (x + 1.0, y - 1.0)], ink(shades[(i, j)]))
            }))?;
            for (label, shade) in ends.iter().zip([0.0, 1.0]) {
                let entry =
                    chart.draw_series(std::iter::empty::<Rectangle<(f64, f64)>>())?.label(*label);
                entry.legend(move |(x, y)| {
                    Rectangle::new([(x, y - 5), (x + 16, y + 5)], ink(shade))
                });
            }
        }
        let (mut colours, mut colour) = (COLOURS.iter().cycle(), &GREY);
        for (mark, label, curves) in &self.series {
            let style = match mark {
                Mark::Backdrop => GREY.stroke_width(1),
                Mark::Outline => colour.stroke_width(2),
                _ => {
                    colour = colours.next().unwrap_or(&GREY);
                    colour.stroke_width(2)
                }
            };
            let drawn = match mark {
                Mark::Dots => chart
                    .draw_series(curves[0].iter().map(|&at| Circle::new(at, 3, style.filled())))?,
                _ => chart.draw_series(
                    curves.iter().map(|curve| PathElement::new(curve.clone(), style)),
                )?,
            };
            if *mark != Mark::Outline {
                drawn.label(label).legend(move |(x, y)| {
                    Rectangle::new([(x, y - 2), (x + 16, y + 2)], style.filled())
                });
            }
        }
        (chart.configure_series_labels().position(SeriesLabelPosition::UpperRight))
            .label_font(("sans-serif", 15))
            .background_style(WHITE.mix(0.8))
            .draw()?;
        Ok(())
    }
}

impl Figure {
    /// Draws the panels, three to a row, into a file in `directory`.
    pub fn save(&self, directory: &Path) -> Result<PathBuf> {
        let path = directory.join(self.name).with_extension("svg");
        let (rows, columns) = (self.panels.len().div_ceil(3), self.panels.len().min(3));
        let draw = || -> std::result::Result<(), Box<dyn std::error::Error>> {
            std::fs::create_dir_all(directory)?;
            let canvas = SVGBackend::new(&path, (540 * columns as u32, 440 * rows as u32))
                .into_drawing_area();
            canvas.fill(&WHITE)?;
            (self.panels.iter().zip(canvas.split_evenly((rows, columns))))
                .try_for_each(|(panel, area)| panel.draw(&area))?;
            Ok(canvas.present()?)
        };
        draw().map_err(|error| {
            CliError::bad_file(format!("cannot write {}: {error}", path.display()))
        })?;
        Ok(path)
    }
}

/// XML has no way to write most control characters.
fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

fn tick(x: f64, range: &Range<f64>) -> String {
    // Steps that add up to zero leave a rounding error.
    let x = if x.abs() < 1e-9 * (range.end - range.start).abs() { 0.0 } else { x };
    let rounded: f64 = format!("{x:.11e}").parse().unwrap_or(x);
    match rounded.abs() {
        size if size == 0.0 || (1e-4..1e7).contains(&size) => format!("{}", rounded + 0.0),
        _ => format!("{rounded:e}"),
    }
}

/// `count` evenly spaced values, both ends included.
pub fn grid(low: f64, high: f64, count: usize) -> impl Iterator<Item = f64> + Clone {
    (0..count).map(move |i| low + (high - low) * i as f64 / (count - 1) as f64)
}

/// The curve of a normal density, to four standard deviations from its mean.
pub fn sample_normal_density(mean: f64, deviation: f64) -> Points {
    let peak = (deviation * std::f64::consts::TAU.sqrt()).recip();
    grid(-4.0, 4.0, 161).map(|z| (mean + z * deviation, peak * (-0.5 * z * z).exp())).collect()
}

/// The outline of a histogram scaled to be a density, with bins of `width` from `low`.
pub fn histogram(values: &[f64], low: f64, width: f64) -> Points {
    let bin = |x: &f64| ((x - low) / width) as usize;
    let mut heights = vec![0.0; values.iter().map(bin).max().unwrap_or(0) + 1];
    values.iter().for_each(|x| heights[bin(x)] += 1.0 / (width * values.len() as f64));
    let corners = |(i, height): (usize, f64)| {
        [(0, 0.0), (0, height), (1, height), (1, 0.0)]
            .map(|(side, y)| (low + (i + side) as f64 * width, y))
    };
    heights.into_iter().enumerate().flat_map(corners).collect()
}

/// The segments on which `heights`, given at each pair of `axis` values, cross `level`.
pub fn contour(axis: &[f64], heights: &DMatrix<f64>, level: f64) -> Vec<Points> {
    let crossing = |[a, b]: [(usize, usize); 2]| {
        let share = (level - heights[a]) / (heights[b] - heights[a]);
        let between = |from: usize, to: usize| axis[from] + share * (axis[to] - axis[from]);
        (0.0..1.0).contains(&share).then(|| (between(a.0, b.0), between(a.1, b.1)))
    };
    let cell = |i: usize, j: usize| {
        let corners = [(i, j), (i + 1, j), (i + 1, j + 1), (i, j + 1)];
        (0..4).filter_map(|k| crossing([corners[k], corners[(k + 1) % 4]])).collect::<Points>()
    };
    let cells = (0..axis.len() - 1).flat_map(|i| (0..axis.len() - 1).map(move |j| (i, j)));
    cells.map(|(i, j)| cell(i, j)).filter(|segment| segment.len() == 2).collect()
}

/// The points at the Mahalanobis distance `radius` from `centre`, in its first two coordinates.
pub fn trace_ellipse(centre: &DVector<f64>, scale: &DMatrix<f64>, radius: f64) -> Points {
    let [x_radius, y_radius] = [0, 1].map(|j| radius * scale[(j, j)].sqrt());
    let correlation = radius * radius * scale[(0, 1)] / (x_radius * y_radius);
    let phase = correlation.clamp(-1.0, 1.0).acos();
    let angles = grid(0.0, std::f64::consts::TAU, 100);
    angles
        .map(|angle| {
            (centre[0] + x_radius * angle.cos(), centre[1] + y_radius * (angle + phase).cos())
        })
        .collect()
}
