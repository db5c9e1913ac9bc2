//! From flags to a family, and from its distributions to words.

use std::path::Path;

use clap::ValueEnum;
use goal::data::Column;
use goal::prelude::*;
use serde_json::Value;

use super::fitted::ModelFlags;
use super::shipped::Shipped;
use super::source::{Source, append_columns, read_steps};
use super::table::Table;
use super::{CliError, Result, number};

/// The type of a model's family. Each but `Product` is one family for all the columns.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Kind {
    Product,
    Normal,
    StudentT,
    Poisson,
    Bernoulli,
    VonMises,
    Gamma,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Covariance {
    Full,
    Diagonal,
    Isotropic,
    /// One of the 14 structures, or the one that BIC prefers.
    Constrained(Option<CovarianceStructure>),
}

fn parse_covariance(name: &str) -> std::result::Result<Covariance, String> {
    match name.to_lowercase().as_str() {
        "full" => Ok(Covariance::Full),
        "diagonal" => Ok(Covariance::Diagonal),
        "isotropic" => Ok(Covariance::Isotropic),
        "best" => Ok(Covariance::Constrained(None)),
        code => {
            code.parse().map(|structure| Covariance::Constrained(Some(structure))).map_err(|_| {
                format!(
                    "expected full, diagonal, isotropic, best or one of {:?}",
                    CovarianceStructure::ALL
                )
            })
        }
    }
}

#[derive(clap::Args)]
pub struct FamilyFlags {
    /// The family of all the columns, a list with one for each, or `infer`: normal, categorical, bernoulli,
    /// poisson, negative-binomial, student-t (multivariate, if alone), gamma, von-mises and others [default: that of a loaded model; otherwise normal, for a file]
    #[arg(long, value_delimiter = ',')]
    family: Vec<String>,
    /// The structure of a normal's covariance: full, diagonal, isotropic, one of mclust's 14 codes such as VEV, or
    /// `best` for BIC to choose among those [default: that of a loaded model; otherwise full]
    #[arg(long, value_parser = parse_covariance)]
    covariance: Option<Covariance>,
    /// Angles are in degrees, not radians (densities stay per radian)
    #[arg(long)]
    degrees: bool,
}

pub struct Family {
    pub kind: Kind,
    pub covariance: Covariance,
    degrees: bool,
    /// One for all the columns, one for each, or none if they are to be inferred.
    families: Vec<ColumnFamily>,
    /// The family of a loaded model of the kind `Product`.
    saved_product: Option<Product>,
}

/// How the rows of a file are read.
#[derive(Clone, Copy)]
pub enum RowOrder<'a> {
    Independent,
    /// As steps in time, with the column that names their sequences, if there is one.
    Steps(Option<&'a str>),
}

impl FamilyFlags {
    /// What the flags say, or else the saved model, or else the `usual` kind. `load_product` reads the family of
    /// a saved model of the kind `Product`.
    pub fn settle(
        &self,
        usual: Kind,
        model: &ModelFlags,
        load_product: fn(&Path) -> goal::Result<Product>,
    ) -> Result<Family> {
        let saved_kind = model.saved_kind()?;
        let saved_family =
            Kind::value_variants().iter().find(|kind| saved_kind.contains(&format!("{kind:?}")));
        let saved_covariance = [Covariance::Diagonal, Covariance::Isotropic]
            .into_iter()
            .find(|covariance| saved_kind.contains(&format!("{covariance:?}")))
            .or(saved_kind.contains("ConstrainedNormal").then_some(Covariance::Constrained(None)));
        let names = self.family.iter().filter(|_| self.family != ["infer"]);
        let mut families =
            names.map(|name| name.parse()).collect::<goal::Result<Vec<ColumnFamily>>>()?;
        let kind = match &families[..] {
            _ if self.family.is_empty() => saved_family.copied().unwrap_or(usual),
            [family] => Kind::from_str(family.name(), false).unwrap_or(Kind::Product),
            _ => Kind::Product,
        };
        let is_supported = |covariance| match kind {
            Kind::Normal => true,
            Kind::Product => covariance == Covariance::Diagonal,
            Kind::StudentT => covariance == Covariance::Full,
            _ => !matches!(covariance, Covariance::Constrained(_)),
        };
        if !self.covariance.is_none_or(is_supported) {
            return Err(CliError::bad_flag("this --covariance goes with --family normal"));
        }
        let saved_product = model
            .load
            .as_deref()
            .filter(|_| kind == Kind::Product && !saved_kind.starts_with("Glm"))
            .map(load_product)
            .transpose()?;
        if let Some(saved_families) = saved_product.as_ref().map(Product::families) {
            if !saved_families
                .iter()
                .zip(families.iter().cycle())
                .all(|(saved, given)| saved == given)
            {
                return Err(CliError::bad_flag(
                    "--family differs from the loaded model's: leave it out",
                ));
            }
            families = saved_families;
        } else if kind == Kind::VonMises {
            families = vec![ColumnFamily::VonMises];
        }
        let covariance = self.covariance.or(saved_covariance).unwrap_or(Covariance::Full);
        Ok(Family { kind, covariance, degrees: self.degrees, families, saved_product })
    }
}

/// Named parameters, with one value for each column, or with one value if the name includes the column.
pub type Parameters = Vec<(String, Vec<f64>)>;

/// What to report of one distribution.
pub struct Description {
    pub parameters: Parameters,
    /// The centre and the covariance or scale matrix, if its contours are ellipses.
    pub ellipsoid: Option<(DVector<f64>, DMatrix<f64>)>,
    pub structure: Option<CovarianceStructure>,
}

impl From<Parameters> for Description {
    fn from(parameters: Parameters) -> Self {
        Self { parameters, ellipsoid: None, structure: None }
    }
}

/// Work that can be done with any family, given a way to describe its distributions. Only a constrained normal
/// `family` depends on its argument.
pub trait Task {
    type Output;

    fn run<F: Estimable + Storable, D: Into<Description>>(
        self,
        family: impl Fn(CovarianceStructure) -> F + Sync,
        describe: impl Fn(&Point<Standard, F>) -> D,
    ) -> Result<Self::Output>;
}

/// Adds a description to the text, and to an object for programs.
pub fn report(parameters: Parameters, text: &mut String, mut entry: Value) -> Value {
    let width = parameters.iter().map(|(name, _)| name.chars().count()).fold(12, usize::max);
    for (name, values) in parameters {
        *text += &format!("\n  {name:<width$}");
        text.extend(values.iter().map(|&value| format!(" {:>11}", number(value))));
        entry[name] = Value::from(values);
    }
    entry
}

fn describe_normal(mean: DVector<f64>, covariance: DMatrix<f64>) -> Description {
    let deviations = covariance.diagonal().map(f64::sqrt);
    let parameters = vec![
        ("mean".into(), mean.as_slice().to_vec()),
        ("sd".into(), deviations.as_slice().to_vec()),
    ];
    Description { ellipsoid: Some((mean, covariance)), ..parameters.into() }
}

fn describe_product(p: &Point<Standard, Product>) -> Description {
    let mut quantities = Vec::new();
    p.manifold().describe(p.coords(), &mut quantities);
    let parameters = Vec::from_iter(
        quantities.iter().map(|quantity| (quantity.full_name(), vec![quantity.value()])),
    );
    let is_normal = p.manifold().families().starts_with(&[ColumnFamily::Normal; 2]);
    let ellipsoid =
        is_normal.then(|| (p.mean().into(), DMatrix::from_diagonal(&p.variance().into())));
    Description { ellipsoid, ..parameters.into() }
}

fn each<F: Manifold>(
    p: &Point<Standard, Replicated<F>>,
    value: impl Fn(&Point<Standard, F>) -> f64,
) -> Vec<f64> {
    p.factors().iter().map(value).collect()
}

impl Family {
    /// Whether every column is a count with a fitted dispersion.
    pub fn is_count(&self) -> bool {
        self.families == [ColumnFamily::NegativeBinomial]
    }

    /// The covariance structures to choose among.
    pub fn list_structures(&self) -> Vec<CovarianceStructure> {
        match self.covariance {
            Covariance::Constrained(None) => CovarianceStructure::ALL.to_vec(),
            Covariance::Constrained(Some(structure)) => vec![structure],
            _ => vec![CovarianceStructure::VVV],
        }
    }

    /// The family of the responses of a regression: one for all the columns, or one for each.
    pub fn list_response_families(&self) -> Result<Vec<ResponseFamily>> {
        let usual = self.kind.to_possible_value().filter(|_| self.families.is_empty());
        let names = self
            .families
            .iter()
            .map(|family| family.name())
            .chain(usual.iter().map(|value| value.get_name()));
        Ok(names.map(str::parse).collect::<goal::Result<_>>()?)
    }

    /// Reads the file, or else the `shipped` data, with any angles in radians. The frame has the `inputs` too, after
    /// the columns of the table.
    pub fn load(
        &self,
        source: &Source,
        shipped: Option<&Shipped>,
        order: RowOrder<'_>,
        inputs: &[String],
    ) -> Result<(Table, Frame)> {
        let (title, csv) = source.open(shipped)?;
        let mut columns = source.chosen(&csv, shipped)?;
        if let Some(product) = &self.saved_product {
            columns = product
                .schema()
                .names()
                .iter()
                .map(|name| name.index_in(&csv))
                .collect::<goal::Result<_>>()?;
        } else if let RowOrder::Steps(Some(sequence)) = order {
            let sequence = sequence.index_in(&csv)?;
            columns.retain(|&column| column != sequence);
        }
        let mut input_columns = Vec::new();
        append_columns(&csv, inputs, &mut input_columns)?;
        if source.columns.is_empty() {
            columns.retain(|column| !input_columns.contains(column));
        }
        if self.families.len() > 1 && self.families.len() != columns.len() {
            let (family_count, column_count) = (self.families.len(), columns.len());
            return Err(CliError::bad_flag(format!(
                "--family lists {family_count} families for {column_count} columns"
            )));
        }
        let list_columns = |family: ColumnFamily| -> Vec<usize> {
            let pairs = columns.iter().zip(self.families.iter().cycle());
            pairs.filter(|pair| *pair.1 == family).map(|pair| *pair.0).collect()
        };
        let (categorical, angles) =
            (list_columns(ColumnFamily::Categorical), list_columns(ColumnFamily::VonMises));
        if self.degrees && angles.is_empty() {
            return Err(CliError::bad_flag("--degrees goes with --family von-mises"));
        }
        let csv = if categorical.is_empty() { csv } else { csv.with_categorical(categorical)? };
        let response_count = columns.len();
        append_columns(&csv, inputs, &mut columns)?;
        let mut frame = match order {
            RowOrder::Independent => csv.columns(columns)?,
            RowOrder::Steps(sequence) => read_steps(&csv, columns, sequence)?,
        };
        let in_degrees = self.degrees || source.file.is_none();
        for column in angles.into_iter().filter(|_| in_degrees) {
            frame = frame.map_values(csv.names()[column], f64::to_radians)?;
        }
        let mut table = Table::with_codes(title, &frame);
        table = table.part(0..table.len(), 0..response_count);
        let has_labels = (0..response_count).any(|column| frame.schema().levels(column).is_some());
        if has_labels && self.kind != Kind::Product {
            frame.select_columns(&table.names)?.table_shape()?;
        }
        if self.kind == Kind::VonMises {
            table.in_degrees = in_degrees;
            (!in_degrees).then(|| table.require_radians()).transpose()?;
        }
        Ok((table, frame))
    }

    pub fn dispatch<T: Task>(&self, table: &Table, frame: &Frame, task: T) -> Result<T::Output> {
        let width = table.names.len();
        match (self.kind, self.covariance) {
            (Kind::Product, _) => {
                let responses = frame.select_columns(&table.names);
                let frame = responses
                    .as_ref()
                    .ok()
                    .filter(|_| width < frame.names().len())
                    .unwrap_or(frame);
                let product = match &self.saved_product {
                    Some(product) => Ok(product.clone()),
                    None if self.families.is_empty() => Product::infer(frame),
                    None => Product::new(frame, &self.families),
                };
                let product = product.map_err(|error| table.explain(error))?;
                task.run(|_| product.clone(), describe_product)
            }
            (Kind::Normal, Covariance::Full) => task.run(
                |_| MultivariateNormal::new(width),
                |p| describe_normal(p.mean(), p.covariance()),
            ),
            (Kind::Normal, Covariance::Diagonal) => task.run(
                |_| MultivariateNormal::diagonal(width),
                |p| describe_normal(p.mean(), p.covariance()),
            ),
            (Kind::Normal, Covariance::Isotropic) => task.run(
                |_| MultivariateNormal::isotropic(width),
                |p| describe_normal(p.mean(), p.covariance()),
            ),
            (Kind::Normal, Covariance::Constrained(_)) => task.run(
                |structure| ConstrainedNormal::new(width, structure),
                |p| Description {
                    structure: Some(p.manifold().structure()),
                    ..describe_normal(p.mean(), p.covariance())
                },
            ),
            (Kind::StudentT, _) => task.run(
                |_| MultivariateStudentT::new(width),
                |p| {
                    let scales = p.scale().diagonal().map(f64::sqrt);
                    let parameters = vec![
                        ("location".into(), p.location().as_slice().to_vec()),
                        ("scale".into(), scales.as_slice().to_vec()),
                        ("degrees".into(), vec![p.degrees()]),
                    ];
                    Description { ellipsoid: Some((p.location(), p.scale())), ..parameters.into() }
                },
            ),
            (Kind::Gamma, _) => task.run(
                |_| Replicated::new(Gamma, width),
                |p| {
                    vec![
                        ("mean".into(), p.mean()),
                        ("shape".into(), each(p, |p| p.shape())),
                        ("rate".into(), each(p, |p| p.rate())),
                    ]
                },
            ),
            (Kind::VonMises, _) => task.run(
                |_| Replicated::new(VonMises, width),
                |p| {
                    vec![
                        ("mean".into(), each(p, |p| table.in_own_units(p.mean()))),
                        ("kappa".into(), each(p, |p| p.concentration())),
                    ]
                },
            ),
            (Kind::Poisson, _) => task.run(
                |_| Replicated::new(Poisson, width),
                |p| vec![("rate".into(), each(p, |p| p.rate()))],
            ),
            (Kind::Bernoulli, _) => task.run(
                |_| Replicated::new(Bernoulli, width),
                |p| vec![("probability".into(), each(p, |p| p.probability()))],
            ),
        }
    }
}
