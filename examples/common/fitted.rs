//! Getting a model, from a sweep over sizes or from a file, and keeping it.

use std::fmt::Debug;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use goal::fitting::Initializer;
use goal::prelude::*;
use goal::selection::{Candidate, Selection};
use goal::uncertainty::Uncertainty;
use serde_json::{Value, json};

use super::figure::Figure;
use super::table::Table;
use super::{Findings, Result, Shared};

/// A size, or a range of them that includes both ends.
pub type Sizes = RangeInclusive<usize>;

pub fn sizes(text: &str) -> std::result::Result<Sizes, String> {
    let (first, last) = text.split_once("..").unwrap_or((text, text));
    match [first, last.trim_start_matches('=')].map(|end| end.trim().parse::<usize>()) {
        [Ok(0), _] => Err("a size must be at least 1, but is 0".into()),
        [Ok(first), Ok(last)] if first <= last => Ok(first..=last),
        _ => Err("expected a size such as 3, or a rising range such as 1..5".into()),
    }
}

#[derive(clap::Args)]
pub struct ModelFlags {
    /// Save the fitted model to this file
    #[arg(long, value_name = "MODEL")]
    pub save: Option<PathBuf>,
    /// Score the data under this saved model, and fit nothing. The columns must be in the same order,
    /// unless the model has a family for each
    #[arg(long, value_name = "MODEL", conflicts_with = "errors")]
    pub load: Option<PathBuf>,
    /// Give the standard error of each parameter
    #[arg(long)]
    pub errors: bool,
}

/// A model, with what there is to say of how it was found.
pub struct FittedResult<M> {
    pub model: M,
    pub text: String,
    pub json: Value,
    /// The log-likelihood after each iteration.
    pub trace: Vec<f64>,
}

impl<M> FittedResult<M> {
    /// What was found, under a heading and with an example's `model_json` keys.
    pub fn findings(mut self, heading: &str, model_json: Value, figure: Figure) -> Findings {
        extend_object(&mut self.json, model_json);
        Findings { text: format!("{heading}\n{}", self.text), json: self.json, figure }
    }
}

impl ModelFlags {
    /// The saved model, or the `fit` of the size that BIC prefers.
    pub fn find<M: Save + FittedModel>(
        &self,
        (table, data): (&Table, &impl Observations),
        (sizes, shared): (&Sizes, &Shared),
        fit: impl Fn(usize, FitOptions<'_>) -> goal::Result<Fit<M>> + Sync,
    ) -> Result<FittedResult<M>> {
        let choose = || select(sizes.clone(), |size| fit(size, super::options(shared)));
        self.load_or_choose((table, data), choose, |&size| json!({"size": size}))
    }

    /// [`find`](Self::find) among the `class` of each of `structures` and of each size.
    pub fn find_structure<I: Initializer<Model<f64>: Save>>(
        &self,
        (table, data): (&Table, &impl Observations<Real = f64>),
        (structures, sizes): (&[CovarianceStructure], &Sizes),
        create_options: impl Fn() -> FitOptions<'static> + Sync,
        class: impl Fn(CovarianceStructure, usize) -> I + Sync,
    ) -> Result<FittedResult<I::Model<f64>>> {
        if let &[structure] = structures {
            let choose = || {
                select(sizes.clone(), |size| {
                    class(structure, size).fit_with(data, create_options())
                })
            };
            return self.load_or_choose((table, data), choose, |&size| json!({"size": size}));
        }
        let choose = || {
            select_structure_with(
                Criterion::Bic,
                structures.to_vec(),
                sizes.clone(),
                data,
                class,
                create_options(),
            )
        };
        self.load_or_choose(
            (table, data),
            choose,
            |(structure, size)| json!({"size": size, "covariance": structure.code()}),
        )
    }

    fn load_or_choose<M: Save + FittedModel, S: Debug>(
        &self,
        (table, data): (&Table, &impl Observations),
        choose: impl FnOnce() -> goal::Result<Selection<M, S>>,
        describe_size: impl Fn(&S) -> Value,
    ) -> Result<FittedResult<M>> {
        let explain = |error| table.explain(error);
        if let Some(path) = &self.load {
            let model = M::load(path)?;
            let log_likelihood = model.statistics(data).map_err(explain)?.log_likelihood();
            let bic = model.bic(data)?;
            let text = format!(
                "log-likelihood {log_likelihood:.3}, BIC {bic:.3}, under the model in {}",
                path.display()
            );
            let json = json!({"log_likelihood": log_likelihood, "bic": bic, "converged": null,
                "parameter_count": model.parameter_count()});
            return Ok(FittedResult { model, text, json, trace: vec![log_likelihood] });
        }
        let choice = choose().map_err(explain)?;
        let describe_candidate = |candidate: &Candidate<M, S>| {
            let mut row = describe_size(&candidate.size);
            match &candidate.fit {
                Ok(fit) => extend_object(
                    &mut row,
                    json!({"log_likelihood": fit.log_likelihood, "aic": fit.aic(), "bic": fit.bic()}),
                ),
                Err(error) => row["refusal"] = explain(error.clone()).message.into(),
            }
            row
        };
        let (rows, fit) =
            (Vec::from_iter(choice.table.iter().map(describe_candidate)), &choice.fit);
        let text = if rows.len() > 1 { format!("\n{choice}\n\n{fit}") } else { fit.to_string() };
        let json = json!({
            "log_likelihood": fit.log_likelihood, "aic": fit.aic(), "bic": fit.bic(),
            "parameter_count": fit.parameters(),
            "converged": fit.report.converged(), "sizes": rows, "restarts": fit.restarts.started,
            "agreed": fit.restarts.agreed, "collapsed": fit.restarts.collapsed.len(),
            "separated": fit.separated,
            "noiseless_columns": fit.noiseless_columns.iter().map(|&j| &table.names[j]).collect::<Vec<_>>(),
        });
        Ok(FittedResult { model: choice.fit.model, text, json, trace: choice.fit.report.trace })
    }

    /// Adds the standard errors and saves the model, as asked.
    pub fn finish<M: Save + FittedModel>(
        &self,
        fitted: &mut FittedResult<M>,
        table: &Table,
        data: &impl Observations,
    ) -> Result<()> {
        if self.errors {
            let errors = fitted.model.standard_errors(data)?.with_column_names(&table.names)?;
            fitted.text += &format!("\n\n{errors}");
            fitted.json["standard_errors"] = entries(&errors);
        }
        self.save_model(fitted)
    }

    /// Saves the model, if asked.
    pub fn save_model<M: Save>(&self, fitted: &mut FittedResult<M>) -> Result<()> {
        if let Some(path) = &self.save {
            fitted.model.save(path)?;
            fitted.text += &format!("\n\nThe model is in {}", path.display());
        }
        Ok(())
    }

    /// The kind of the model to load, or nothing.
    pub fn saved_kind(&self) -> Result<String> {
        Ok(self.load.as_ref().map(goal::saving::kind_of).transpose()?.unwrap_or_default())
    }
}

fn entries(errors: &Uncertainty) -> Value {
    let entry = |x: &goal::uncertainty::Parameter| json!({"name": x.name, "estimate": x.estimate, "standard_error": x.standard_error, "interval": x.interval});
    errors.parameters().iter().map(entry).collect()
}

fn extend_object(object: &mut Value, entries: Value) {
    entries.as_object().into_iter().flatten().for_each(|(key, value)| object[key] = value.clone());
}
