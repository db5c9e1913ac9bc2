//! The kernel of [`Regressions`]: log-densities, scores and information matrices of blocks of rows.

use std::ops::Range;

use super::{Member, PredictorKind, Regressions, Response};
use crate::family::batch::Kernel;
use crate::numeric::special::logistic;
use crate::numeric::with_scratch;
use crate::regression::design::{DesignRole, FixedColumn};
use crate::regression::response::{RowParameters, Terms, TermsRequest, Zeros};
use crate::simd::Block;
use crate::simd::elementwise::{add_product_of, add_times, weighted_sum, write_product};
use crate::simd::linear::{add_combinations, add_weighted_gram, add_weighted_sums};
use crate::simd::softmax::{exponentiate, rescale};

/// For this many members on a design of at most this width, the information matrices are one matrix product.
const MIN_BATCHED_MEMBER_COUNT: usize = 3;
const MAX_BATCHED_WIDTH: usize = 12;

/// The linear predictors on one design, which are one matrix product.
#[derive(Default)]
struct PredictorTable {
    columns: Vec<usize>,
    /// The coefficient of each column in each predictor, by column.
    coefficients: Vec<f64>,
    has_offset: bool,
    values: Block<f64>,
    /// The first predictor of each member.
    starts: Vec<usize>,
}

impl PredictorTable {
    /// The table of the zeros' predictors if `is_for_zeros`, and otherwise of the others.
    fn new(model: &Regressions, p: &[f64], is_for_zeros: bool) -> (Self, usize) {
        let (mut table, mut predictors) = (Self::default(), Vec::new());
        for member in &*model.members {
            table.starts.push(predictors.len());
            for predictor in &model.responses[member.response].predictors {
                if let PredictorKind::Linear(role) = predictor.kind
                    && (role == DesignRole::Zeros) == is_for_zeros
                {
                    let encoding = &model.encoding;
                    table.has_offset = role == DesignRole::Mean
                        && encoding.offsets.len() + encoding.exposures.len() > 0;
                    table.columns.resize(predictor.columns.len(), 0);
                    table
                        .columns
                        .iter_mut()
                        .zip(predictor.columns.clone())
                        .for_each(|(out, column)| *out = column);
                    predictors.push(&member.indices[predictor.get_range()]);
                }
            }
        }
        table.coefficients = (0..table.columns.len())
            .flat_map(|j| predictors.iter().map(move |indices| p[indices[j]]))
            .collect();
        (table, predictors.len())
    }

    fn evaluate(&mut self, x: &Block<f64>, predictor_count: usize) {
        self.values.reshape(x.rows(), predictor_count);
        if predictor_count == 0 {
            return;
        }
        self.values.fill(0.0);
        for index in (0..predictor_count).filter(|_| self.has_offset) {
            self.values.column_mut(index).copy_from_slice(FixedColumn::Offset.get(x));
        }
        add_combinations(x, &self.columns, &self.coefficients, &mut self.values);
    }
}

/// The terms of a categorical member have minus its log-normalizer, and each level's probability as its information.
pub struct RegressionKernel {
    model: Regressions,
    /// The mean's table and the zeros', each with its number of predictors.
    tables: [(PredictorTable, usize); 2],
    shapes: Vec<Vec<f64>>,
    terms: Vec<Terms>,
    /// `0, 1, ...`, as indices of sums and of columns.
    indices: Vec<usize>,
    scratch: [Block<f64>; 2],
    /// Whether `accumulate_means` sums the first predictor of all the members.
    is_batched: bool,
}

impl RegressionKernel {
    pub(in crate::models::regression) fn new(model: &Regressions, p: &[f64]) -> Self {
        let list_shapes = |member: &Member| {
            model.responses[member.response]
                .iter_shapes()
                .map(|shape| p[member.indices[shape.0]])
                .collect()
        };
        Self {
            model: model.clone(),
            tables: [false, true].map(|is_for_zeros| PredictorTable::new(model, p, is_for_zeros)),
            shapes: model.members.iter().map(list_shapes).collect(),
            terms: model.members.iter().map(|_| Terms::default()).collect(),
            indices: (0..model.encoding.width().max(MAX_BATCHED_WIDTH.pow(2))).collect(),
            scratch: Default::default(),
            is_batched: model.members.len() >= MIN_BATCHED_MEMBER_COUNT
                && model.responses[0].predictors[0].columns.len() <= MAX_BATCHED_WIDTH
                && model.responses.iter().all(|response| {
                    !response.kind.is_categorical() && response.size == model.responses[0].size
                }),
        }
    }

    pub fn evaluate_predictors(&mut self, x: &Block<f64>) {
        self.tables.iter_mut().for_each(|(table, count)| table.evaluate(x, *count));
    }

    /// The log-odds of `level` against the first, in a categorical `member`.
    fn get_logits(&self, member: usize, level: usize) -> Option<&[f64]> {
        let table = &self.tables[0].0;
        level.checked_sub(1).map(|index| table.values.column(table.starts[member] + index))
    }

    /// Writes the terms of a categorical `member` that do not depend on the response.
    pub fn evaluate_levels(&mut self, member: usize) {
        let count = self.model.responses[self.model.members[member].response].predictors.len();
        let (table, terms, probabilities) =
            (&self.tables[0].0, &mut self.terms[member], &mut self.scratch[0]);
        terms.reshape(table.values.rows(), count);
        probabilities.reshape(table.values.rows(), count + 1);
        probabilities.column_mut(0).fill(0.0);
        (0..count).for_each(|i| {
            probabilities
                .column_mut(i + 1)
                .copy_from_slice(table.values.column(table.starts[member] + i))
        });
        with_scratch(
            [probabilities.padded_rows(), probabilities.padded_rows(), count + 1],
            |[log_totals, scales, totals]| {
                log_totals.fill(0.0);
                exponentiate(probabilities, -300.0, log_totals, scales);
                rescale(probabilities, scales, totals);
                terms
                    .0
                    .column_mut(0)
                    .iter_mut()
                    .zip(log_totals)
                    .for_each(|(out, log)| *out = -*log);
            },
        );
        (0..count).for_each(|i| {
            terms.0.column_mut(2 + 2 * i).copy_from_slice(probabilities.column(i + 1))
        });
    }

    /// Adds `weights` times the log-probability of `level` in a categorical `member`, after `evaluate_levels`.
    pub fn add_log_probabilities(
        &self,
        (member, level): (usize, usize),
        weights: &[f64],
        out: &mut [f64],
    ) {
        add_product_of(self.terms[member].log_density(), weights, out);
        self.get_logits(member, level)
            .into_iter()
            .for_each(|logits| add_product_of(logits, weights, out));
    }

    /// Adds the sums of a categorical `member` whose levels have the weights `targets`, after `evaluate_levels`.
    pub fn accumulate_targets(
        &mut self,
        x: &Block<f64>,
        member: usize,
        targets: (&Block<f64>, Range<usize>),
        sums: &mut [f64],
    ) {
        with_scratch([x.padded_rows()], |[totals]| {
            totals.fill(0.0);
            targets.1.clone().for_each(|column| add_times(1.0, targets.0.column(column), totals));
            let mut columns = self.terms[member].iter_columns_mut().skip(1);
            for target in targets.1.skip(1) {
                let (Some(scores), Some(probabilities)) = (columns.next(), columns.next()) else {
                    break;
                };
                let rows = scores
                    .iter_mut()
                    .zip(targets.0.column(target))
                    .zip(probabilities.iter().zip(&*totals));
                rows.for_each(|((score, target), (probability, total))| {
                    *score = target - probability * total
                });
            }
            drop(columns);
            self.accumulate_member(x, member, [FixedColumn::Ones.get(x), totals], sums);
        });
    }

    /// Writes the terms of `member`, after `evaluate_predictors`.
    fn evaluate_member(&mut self, x: &Block<f64>, member: usize) {
        let index = self.model.members[member].response;
        let y = x.column(self.model.responses[index].column);
        if self.model.responses[index].kind.is_categorical() {
            return self.evaluate_categorical(y, member);
        }
        let (Response { kind, predictors, .. }, [(means, _), (zeros, _)]) =
            (&self.model.responses[index], &self.tables);
        let request = TermsRequest {
            y,
            trials: kind.density.get_trials(x),
            eta: means.values.column(means.starts[member]),
            zero_logits: if kind.zeros == Zeros::Plain {
                &[]
            } else {
                zeros.values.column(zeros.starts[member])
            },
            shapes: &self.shapes[member],
        };
        self.terms[member].reshape(
            x.rows(),
            predictors.len() + usize::from(kind.density.has_cross_information()),
        );
        kind.write_terms(request, &mut self.terms[member]);
    }

    fn evaluate_categorical(&mut self, y: &[f64], member: usize) {
        self.evaluate_levels(member);
        let (table, mut columns) = (&self.tables[0].0, self.terms[member].iter_columns_mut());
        let Some(log_densities) = columns.next() else { return };
        for index in 0.. {
            let (Some(scores), Some(probabilities)) = (columns.next(), columns.next()) else {
                break;
            };
            let (logits, level) =
                (table.values.column(table.starts[member] + index), (index + 1) as f64);
            for i in 0..y.len() {
                scores[i] = f64::from(y[i] == level) - probabilities[i];
                log_densities[i] += if y[i] == level { logits[i] } else { 0.0 };
            }
        }
        drop(columns);
        (0..y.len()).filter(|&i| y[i].is_nan()).for_each(|i| self.terms[member].clear_row(i, 0.0));
    }

    /// Adds the score of `member` under the first `weights`, and one triangle of its information under the second.
    fn accumulate_member(
        &mut self,
        x: &Block<f64>,
        member: usize,
        weights: [&[f64]; 2],
        sums: &mut [f64],
    ) {
        let (terms, member) = (&self.terms[member], &self.model.members[member]);
        let (Response { kind, predictors, size, .. }, [column, scratch]) =
            (&self.model.responses[member.response], &mut self.scratch);
        let (scores, information) = sums[member.sum_offset..].split_at_mut(*size);
        column.reshape(x.rows(), 1);
        for (a, predictor) in predictors.iter().enumerate() {
            let (columns, offset) = (predictor.columns.clone(), predictor.offset);
            if let PredictorKind::Shape(_) = predictor.kind {
                scores[offset] += weighted_sum(terms.score(a), weights[0]);
                information[offset * (size + 1)] += weighted_sum(terms.information(a), weights[1]);
                continue;
            }
            if kind.density.has_cross_information() && a == 0 {
                for (j, index) in columns.clone().enumerate() {
                    write_product(
                        terms.score(predictors.len()),
                        x.column(index),
                        column.column_mut(0),
                    );
                    let sum = weighted_sum(column.column(0), weights[1]);
                    [j * size + columns.len(), columns.len() * size + j]
                        .into_iter()
                        .for_each(|entry| information[entry] += sum);
                }
            }
            if a == 0 && self.is_batched {
                continue;
            }
            write_product(terms.score(a), weights[0], column.column_mut(0));
            add_weighted_sums(
                x,
                &self.indices[columns.clone()],
                column,
                &self.indices[..columns.len()],
                0,
                &mut scores[offset..],
            );
            for b in a..if kind.is_categorical() { predictors.len() } else { a + 1 } {
                let row_weights = column.column_mut(0);
                write_product(terms.information(a), weights[1], row_weights);
                if kind.is_categorical() {
                    let own = f64::from(a == b);
                    row_weights
                        .iter_mut()
                        .zip(terms.information(b))
                        .for_each(|(weight, probability)| *weight *= own - probability);
                }
                add_weighted_gram(
                    x,
                    columns.clone(),
                    row_weights,
                    scratch,
                    *size,
                    &mut information[offset * size + predictors[b].offset..],
                );
            }
        }
    }

    /// Adds the score and the information of every member's mean, as products with the design's columns and with
    /// the products of their pairs.
    fn accumulate_means(&mut self, x: &Block<f64>, weights: &Block<f64>, sums: &mut [f64]) {
        const GROUP_SIZE: usize = 12;
        let (Response { predictors, size, .. }, [weighted, pairs]) =
            (&self.model.responses[0], &mut self.scratch);
        let (columns, width, stride) =
            (predictors[0].columns.clone(), predictors[0].columns.len(), size * (size + 1));
        let mut entries = Vec::new();
        pairs.reshape(x.rows(), width * (width + 1) / 2);
        for (i, j) in (0..width).flat_map(|i| (i..width).map(move |j| (i, j))) {
            write_product(
                x.column(columns.start + i),
                x.column(columns.start + j),
                pairs.column_mut(entries.len()),
            );
            entries.push(size * (1 + i) + j);
        }
        for (members, terms) in
            self.model.members.chunks(GROUP_SIZE).zip(self.terms.chunks(GROUP_SIZE))
        {
            weighted.reshape(x.rows(), members.len());
            let products = [
                (x, &self.indices[columns.clone()], &self.indices[..width]),
                (&*pairs, &self.indices[..entries.len()], &entries[..]),
            ];
            for (column, (values, columns, entries)) in (1..).zip(products) {
                for (index, (member, terms)) in members.iter().zip(terms).enumerate() {
                    write_product(
                        terms.0.column(column),
                        weights.column(member.component),
                        weighted.column_mut(index),
                    );
                }
                add_weighted_sums(
                    values,
                    columns,
                    weighted,
                    entries,
                    stride,
                    &mut sums[members[0].sum_offset..],
                );
            }
        }
    }

    /// Writes the score of each row in each parameter of `component` to the columns of `out`, after `score`.
    pub fn write_row_scores(&self, x: &Block<f64>, component: usize, out: &mut Block<f64>) {
        out.reshape(x.rows(), self.model.responses.iter().map(|response| response.size).sum());
        let mut target = 0;
        for (member, terms) in self
            .model
            .members
            .iter()
            .zip(&self.terms)
            .filter(|member| member.0.component == component)
        {
            for (a, predictor) in
                self.model.responses[member.response].predictors.iter().enumerate()
            {
                for column in predictor.columns.clone() {
                    write_product(terms.score(a), x.column(column), out.column_mut(target));
                    target += 1;
                }
            }
        }
    }

    /// The parameters of `response` in `component` at `row`, after `evaluate_predictors`.
    pub fn get_row_parameters(
        &self,
        x: &Block<f64>,
        (response, component): (usize, usize),
        row: usize,
    ) -> RowParameters {
        let member = response * self.model.component_count + component;
        let (Response { kind, predictors, .. }, [(means, _), (zeros, _)]) =
            (&self.model.responses[response], &self.tables);
        let (eta, base) =
            (means.values.column(means.starts[member])[row], kind.density.get_base_link());
        let levels = (0..=predictors.len()).filter(|_| kind.is_categorical());
        RowParameters {
            response,
            mean: kind.link.invert(eta)[0],
            theta: if kind.link == base { eta } else { kind.link.convert(base, eta)[0] },
            trials: kind.density.get_trials(x)[row],
            shapes: kind.density.convert_shapes(&self.shapes[member]),
            zero_probability: if kind.zeros == Zeros::Plain {
                0.0
            } else {
                logistic(zeros.values.column(zeros.starts[member])[row])
            },
            logits: levels
                .map(|level| self.get_logits(member, level).map_or(0.0, |logits| logits[row]))
                .collect(),
        }
    }
}

impl Kernel<f64> for RegressionKernel {
    fn score(&mut self, x: &Block<f64>, out: &mut Block<f64>) {
        self.evaluate_predictors(x);
        for member in 0..self.terms.len() {
            self.evaluate_member(x, member);
            add_times(
                1.0,
                self.terms[member].log_density(),
                out.column_mut(self.model.members[member].component),
            );
        }
    }

    fn accumulate(&mut self, x: &Block<f64>, weights: &Block<f64>, sums: &mut [f64]) {
        if self.is_batched {
            self.accumulate_means(x, weights, sums);
        }
        for member in 0..self.terms.len() {
            self.accumulate_member(
                x,
                member,
                [weights.column(self.model.members[member].component); 2],
                sums,
            );
        }
    }

    fn add_deferred(&mut self, x: &Block<f64>, out: &mut [f64]) {
        add_times(1.0, FixedColumn::BaseMeasure.get(x), out);
    }
}

impl Regressions {
    /// Completes the information matrices in the `sums` of a kernel at `p`, and moves the scores to `centre` along
    /// them, so that sums from different `p` add.
    pub(in crate::models::regression) fn finish_sums(
        &self,
        p: &[f64],
        centre: &[f64],
        sums: &mut [f64],
    ) {
        for member in &*self.members {
            let Response { kind, predictors, size, .. } = &self.responses[member.response];
            let (scores, information) = sums[member.sum_offset..].split_at_mut(*size);
            for (a, first) in predictors.iter().enumerate() {
                for second in
                    &predictors[a..if kind.is_categorical() { predictors.len() } else { a + 1 }]
                {
                    for (i, j) in
                        (0..first.columns.len()).flat_map(|j| (0..=j).map(move |i| (i, j)))
                    {
                        let value = information[(first.offset + i) * size + second.offset + j];
                        for [row, column] in [
                            [first.offset + i, second.offset + j],
                            [first.offset + j, second.offset + i],
                        ] {
                            (information[row * size + column], information[column * size + row]) =
                                (value, value);
                        }
                    }
                }
            }
            member.move_scores(information, centre, p, scores);
        }
    }
}
