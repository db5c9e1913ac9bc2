//! Fitting the basis of a design to a sample of the rows.

use super::basis::FittedBasis;
use super::{Basis, Design, Encoding, RegressionData, RowUse};
use crate::data::Batch;
use crate::simd::Block;
use crate::{Error, Result};

/// The least number of rows in a sample, and its rows for each column of the design.
const MIN_ROW_COUNT: usize = 2048;
const ROWS_PER_COLUMN: usize = 8;

/// A penalty depends on the scales of the columns, so its sample has up to this many values.
const MAX_PENALIZED_VALUE_COUNT: usize = 1 << 25;

/// Some rows of a design in the user's units, by column.
struct DesignSample<'a, 'd> {
    design: &'a Design,
    data: &'a RegressionData<'d>,
    usage: RowUse,
    columns: Vec<Vec<f64>>,
    weights: Vec<f64>,
}

impl DesignSample<'_, '_> {
    fn get_weight(&self, row: usize) -> f64 {
        if self.data.rows.has_use(row, self.usage) {
            self.data.table.get_row_weight(row)
        } else {
            0.0
        }
    }

    fn add_rows(&mut self, blocks: impl IntoIterator<Item = std::ops::Range<usize>>) -> Result<()> {
        let (order, mut buffer) = (Basis::list_order(&self.design.columns), Batch::default());
        for rows in blocks {
            let weights: Vec<f64> = rows.clone().map(|row| self.get_weight(row)).collect();
            let is_complete = !weights.contains(&0.0);
            self.data.visit_source_block(rows, &mut buffer, &mut |source| {
                let mut values = vec![0.0; source.batch.x.padded_rows()];
                for (out, &j) in self.columns.iter_mut().zip(&order) {
                    self.design.columns[j].write_values(source, &mut values);
                    // A transition may lack a lag or an input.
                    values.iter_mut().for_each(|x| *x = if x.is_nan() { 0.0 } else { *x });
                    match is_complete {
                        true => out.extend_from_slice(&values[..weights.len()]),
                        false => out.extend(
                            values.iter().zip(&weights).filter(|row| *row.1 > 0.0).map(|row| row.0),
                        ),
                    }
                }
            })?;
            self.weights.extend(weights.into_iter().filter(|&weight| weight > 0.0));
        }
        Ok(())
    }

    fn fit_basis(&self, orthogonalize: bool) -> Result<FittedBasis> {
        let mut sample = Block::default();
        sample.reshape(self.weights.len(), self.columns.len());
        for (j, values) in self.columns.iter().enumerate() {
            let (out, padding) = sample.column_mut(j).split_at_mut(values.len());
            out.copy_from_slice(values);
            padding.fill(values[0]);
        }
        let total: f64 = self.weights.iter().sum();
        let mut weights: Vec<f64> = self.weights.iter().map(|weight| weight / total).collect();
        weights.resize(sample.padded_rows(), 0.0);
        Basis::fit(&self.design.columns, (sample, &weights), orthogonalize)
    }

    /// For each relation of `fitted` that some row of the data violates, the row that does so most.
    fn find_violating_rows(&self, fitted: &FittedBasis) -> Result<Vec<usize>> {
        // A relation's tolerance is for the root mean square, and single rows exceed that.
        const MIN_VIOLATION: f64 = 100.0;
        let (mut buffer, mut x, width) =
            (Batch::default(), Block::default(), fitted.basis.columns.len());
        let mut worst = vec![(MIN_VIOLATION, None); fitted.relations.len()];
        for rows in self.data.table.list_spaced_blocks(usize::MAX) {
            x.reshape(rows.len(), width + 1);
            self.data.visit_source_block(rows.clone(), &mut buffer, &mut |source| {
                for (j, column) in fitted.basis.columns.iter().enumerate() {
                    column.write_values((&self.design.columns, source), true, &mut x, (0, j));
                }
                for (relation, worst) in fitted.relations.iter().zip(&mut worst) {
                    relation.write_values((&self.design.columns, source), true, &mut x, (0, width));
                    for (row, residual) in rows.clone().zip(x.column(width)) {
                        if residual.abs() > worst.0 && self.get_weight(row) > 0.0 {
                            *worst = (residual.abs(), Some(row));
                        }
                    }
                }
            })?;
        }
        Ok(worst.into_iter().filter_map(|worst| worst.1).collect())
    }
}

impl Encoding {
    /// The same encoding, with bases fitted to `data`. The mean's design keeps dependent columns if it `is_penalized`.
    pub fn with_fitted_bases(&self, data: &RegressionData<'_>, is_penalized: bool) -> Result<Self> {
        let fit_design = |design: &Design| {
            let (width, usage) = (design.columns.len(), self.get_row_use(design.role));
            let orthogonalize = !is_penalized || design.role != super::DesignRole::Mean;
            let mut row_count = match orthogonalize {
                true => MIN_ROW_COUNT.max(ROWS_PER_COLUMN * width),
                false => MAX_PENALIZED_VALUE_COUNT / width,
            };
            let mut sample = DesignSample {
                design,
                data,
                usage,
                columns: vec![Vec::new(); width],
                weights: Vec::new(),
            };
            let used_count =
                (0..data.table.rows()).filter(|&row| sample.get_weight(row) > 0.0).count();
            if used_count == 0 {
                let reason =
                    "no row is left to fit, after those with no response or with incomplete lags";
                return Err(Error::degenerate(reason));
            }
            row_count = row_count.saturating_mul(data.table.rows().div_ceil(used_count));
            sample.add_rows(data.table.list_spaced_blocks(row_count))?;
            if sample.weights.is_empty() {
                sample.add_rows(data.table.list_spaced_blocks(usize::MAX))?;
            }
            // A column that is aliased in the sample may not be so in all the rows.
            let mut fitted = sample.fit_basis(orthogonalize)?;
            while !fitted.relations.is_empty() && row_count < data.table.rows() {
                let relation_count = fitted.relations.len();
                sample.add_rows(
                    sample.find_violating_rows(&fitted)?.into_iter().map(|row| row..row + 1),
                )?;
                fitted = sample.fit_basis(orthogonalize)?;
                if fitted.relations.len() >= relation_count {
                    break;
                }
            }
            if fitted.basis.columns.is_empty() {
                return Err(Error::degenerate("every column of the design is zero"));
            }
            let FittedBasis { basis, unit_coefficients, .. } = fitted;
            Ok(Design { basis, unit_coefficients, ..design.clone() })
        };
        Ok(Self {
            designs: self.designs.iter().map(fit_design).collect::<Result<_>>()?,
            ..self.clone()
        })
    }
}
