//! Models of a run-time `Product`: latent classes, columns of mixed types, and their labels.

use goal::Result;
use goal::prelude::*;

use crate::support::*;

fn read_frame(text: &str) -> Result<Frame> {
    Csv::parse(text, ',')?.table()
}

fn read_survey() -> Result<Frame> {
    Csv::read(concat!(env!("CARGO_MANIFEST_DIR"), "/data/survey.csv"))?.table()
}

/// The joint probability of each class and the observed labels of `row`, from the probability of each label.
fn compute_joint(model: &Point<Standard, Mixture<Product>>, frame: &Frame, row: usize) -> Vec<f64> {
    let compute_term = |(weight, class): (f64, Point<Standard, Product>)| {
        let get_probability = |name: &String| {
            frame.labels(name).unwrap()[row]
                .map_or(1.0, |label| class.probability(name, label).unwrap())
        };
        weight * frame.names().iter().map(get_probability).product::<f64>()
    };
    model.weights().into_iter().zip(model.components()).map(compute_term).collect()
}

#[test]
fn inference_follows_the_documented_rules() -> Result<()> {
    use ColumnFamily::*;
    let frame = read_frame(
        "t,flag,code,pair,count,age,x,visits\na,0,1,10,0,31,0.5,0\nb,1,3,20,3,58,1,40\na,NA,2,10,2,44,-2,3\n",
    )?;
    let family = Product::infer(&frame)?;
    assert_eq!(
        family.families(),
        [
            Categorical,
            Bernoulli,
            Categorical,
            Categorical,
            Poisson,
            Normal,
            Normal,
            NegativeBinomial
        ]
    );
    assert!(family.to_string().contains("code: categorical [\"1\", \"2\", \"3\"]\n"), "{family}");
    let overridden =
        Product::infer_with(&frame, &[("AGE", "Log_Normal".parse()?), ("count", Categorical)])?;
    assert_eq!(overridden.families()[4..6], [Categorical, LogNormal]);
    assert_eq!(overridden.schema().levels(4).unwrap(), ["0", "2", "3"]);
    ColumnFamily::ALL.iter().for_each(|family| assert_eq!(family.name().parse(), Ok(*family)));

    assert_error("cauchy".parse::<ColumnFamily>(), ErrorKind::InvalidParameter, &["von-mises"]);
    assert_error(
        Product::infer_with(&frame, &[("t", Normal)]),
        ErrorKind::BadFile,
        &["line 2", "'t'"],
    );
    assert_error(
        Product::new(&frame, &[Categorical; 2]),
        ErrorKind::ShapeMismatch,
        &["8 families"],
    );
    assert_error(
        Product::infer(&read_frame("a,b\n1,\n2,NA\n")?),
        ErrorKind::DegenerateData,
        &["'b'"],
    );
    Ok(())
}

#[test]
fn identifiers_are_not_categories() -> Result<()> {
    let rows = (0..600).map(|i| format!("p{i},{},s{},{}\n", i + 1000, i / 4, f64::from(i).sqrt()));
    let frame = read_frame(&format!("name,number,subject,x\n{}", String::from_iter(rows)))?;
    for name in ["name", "number", "subject"] {
        let family = Product::infer(&frame.select_columns([name])?);
        assert_error(family, ErrorKind::DegenerateData, &[name, "identifier"]);
    }
    let declare = |name| Product::new(&frame.select_columns([name])?, &[ColumnFamily::Categorical]);
    assert_error(declare("x"), ErrorKind::DegenerateData, &["'x'", "identifier"]);
    assert_eq!(declare("subject")?.dim(), 149);

    let infer = |values: Vec<i32>| Product::infer(&Frame::new(["id"], &values)?);
    assert_error(
        infer((1..=30).filter(|&id| id != 8).collect()),
        ErrorKind::DegenerateData,
        &["'id'", "identifier"],
    );
    assert!(infer((1..=30).map(|i| i * i).collect()).is_ok());
    assert!(infer((1..=30).chain([8]).collect()).is_ok());
    Ok(())
}

#[test]
fn duplicate_column_names_are_rejected() -> Result<()> {
    let frame = read_frame("x,y,x\n0.5,1.5,2\n1.5,0.5,7\n")?;
    assert_error(Product::infer(&frame), ErrorKind::InvalidParameter, &["'x'", "same name"]);
    Ok(())
}

#[test]
fn an_unnamed_first_column_is_reported_as_row_names() -> Result<()> {
    let csv = Csv::parse("\"\",\"mpg\",\"cyl\"\n\"Mazda\",21,6\n\"Fiat\",32,4\n", ',')?;
    assert_error(csv.columns(0..3), ErrorKind::BadFile, &["column 0 is unnamed", "row names"]);
    Ok(())
}

#[test]
fn likelihoods_posteriors_and_imputations_match_enumeration() -> Result<()> {
    let frame = read_survey()?.select_rows(0..80)?;
    let options = || FitOptions::new().restarts(1);
    // Five classes take two lookups for each value.
    for class_count in [2, 5] {
        let fit = Mixture::of(Product::infer(&frame)?, class_count).fit_with(&frame, options())?;
        let joints = Vec::from_iter((0..80).map(|row| compute_joint(&fit.model, &frame, row)));
        let totals = Vec::from_iter(joints.iter().map(|joint| joint.iter().sum::<f64>()));
        assert_close(&[fit.log_likelihood], &[totals.iter().map(|total| total.ln()).sum()], 1e-10);
        let (posteriors, imputed) = (fit.model.posteriors(&frame)?, fit.model.impute(&frame)?);
        let completed = Frame::from_codes(fit.model.schema(), &imputed.mean)?;
        for (i, joint) in joints.iter().enumerate() {
            assert_close(
                &row(&posteriors, i),
                &Vec::from_iter(joint.iter().map(|x| x / totals[i])),
                1e-10,
            );
            for (j, name) in frame.names().iter().enumerate() {
                let label = completed.labels(name)?[i].unwrap();
                if let Some(observed) = frame.labels(name)?[i] {
                    assert_eq!(label, observed);
                    continue;
                }
                let predict = |label: &str| {
                    let classes = fit.model.components().into_iter().zip(joint);
                    classes
                        .map(|(class, x)| x / totals[i] * class.probability(name, label).unwrap())
                        .sum::<f64>()
                };
                let max =
                    frame.levels(name)?.iter().map(|level| predict(level)).fold(0.0, f64::max);
                assert_close(&[predict(label), 1.0 - imputed.variance[(i, j)]], &[max; 2], 1e-10);
            }
        }
    }
    Ok(())
}

#[test]
fn an_em_step_matches_the_statically_typed_product() -> Result<()> {
    // 300 levels are too many for the shared kernel, so both kernels are compared.
    for level_count in [3, 300] {
        let create_row = |i: u32| {
            let code = if i % 7 == 3 { f64::NAN } else { f64::from(i * 11 / 10 % level_count) };
            [1e6 + f64::from(i * i % 17), code, f64::from(i % 5), 1e-6 * f64::from(i % 11)]
        };
        let rows = Vec::from_iter((0..3000).map(create_row));
        let frame = Frame::new(["a", "b", "c", "d"], &rows)?.with_categorical(["b"])?;
        let family = Product::infer_with(&frame, &[("b", ColumnFamily::Categorical)])?;
        let categorical = Categorical::new(frame.levels("b")?.len());
        let typed = Mixture::of(Pair(Pair(Normal, categorical), Pair(Poisson, Normal)), 2);
        let halves =
            <[_; 2]>::from(frame.split_at(1000)?).map(|half| family.fit(&half).unwrap().model);
        let start = Mixture::with([0.4, 0.6], &halves)?;
        let expected = typed.standard(start.coords())?.em_step(&frame.to_codes())?;
        assert_close(start.em_step(&frame)?.coords(), expected.coords(), 1e-10);
    }
    Ok(())
}

#[test]
fn a_fit_of_every_family_matches_separate_fits() -> Result<()> {
    use ColumnFamily as Family;
    let mut rng = seeded(0);
    let mut create_value = |family: &Family| {
        let x = sample_standard_normal(&mut rng);
        match family {
            _ if rng.random_bool(0.1) => f64::NAN,
            Family::Categorical | Family::Bernoulli => f64::from(x > 0.5),
            Family::Poisson | Family::NegativeBinomial | Family::Geometric => {
                (2.0 * x.exp()).floor()
            }
            Family::Beta => 1.0 / (1.0 + x.exp()),
            Family::VonMises => x,
            _ => x.exp(),
        }
    };
    let rows =
        Vec::from_iter((0..300).map(|_| Vec::from_iter(Family::ALL.iter().map(&mut create_value))));
    let frame = Frame::new(Family::ALL.iter().map(|family| family.name()), &rows)?;
    let fit = Product::new(&frame, Family::ALL)?.fit(&frame)?;
    let (mut log_likelihood, mut parameter_count) = (0.0, 0);
    for family in Family::ALL {
        let column = frame.select_columns([family.name()])?.drop_incomplete_rows();
        let separate = Product::new(&column, &[*family])?.fit(&column)?;
        log_likelihood += separate.log_likelihood;
        parameter_count += separate.parameters();
    }
    assert_close(&[fit.log_likelihood], &[log_likelihood], 1e-7);
    assert_eq!(fit.parameters(), parameter_count);

    let sample =
        Frame::from_codes(fit.model.manifold().schema(), &fit.model.sample(4000, &mut seeded(1))?)?;
    let median = fit.model.factor::<Weibull>("weibull")?.quantile(0.5)?;
    let fraction = sample.filter_values("weibull", |x| x < median)?.row_count() as f64 / 4000.0;
    assert_close(&[fraction], &[0.5], 0.02);
    Ok(())
}

#[test]
fn selection_recovers_the_simulated_classes() -> Result<()> {
    let frame = read_survey()?;
    let choice = select_classes(2..=4, &frame)?;
    assert_eq!((choice.size, choice.fit.parameters()), (3, 2 + 3 * 11));
    let (model, mut shares) = (&choice.fit.model, choice.fit.model.weights());
    shares.sort_by(f64::total_cmp);
    // The shares of the simulation, within three of their standard errors.
    assert_close(&shares, &[0.2, 0.3, 0.5], 0.06);

    let expected = format!("{:.3}", model.components()[2].probability("alcohol", "None")?);
    let profiles = model.format_profiles();
    assert!(
        profiles.lines().any(|line| line.starts_with("  None") && line.ends_with(&expected)),
        "{profiles}"
    );
    let name = "component[2].probability[alcohol,None]";
    assert!(model.to_string().contains(name) && model.standard_errors(&frame)?.get(name).is_ok());
    let held_out = cross_validate(&frame, 2, |training| model.refit(training))?;
    assert!(held_out.mean_log_likelihood < model.mean_log_likelihood(&frame)?);
    Ok(())
}

#[test]
fn repeated_rows_and_certain_answers_match_enumeration() -> Result<()> {
    let create_row =
        |i: u32| [0, 1, 2].map(|j| if i % 7 == j { f64::NAN } else { f64::from(i % 5 > j) });
    let rows = Vec::from_iter((0..350).map(create_row));
    let weights = Vec::from_iter((0..350).map(|i| f64::from(i % 3)));
    let (observed, probabilities) = (rows.with_missing(), [[1.0, 0.6, 0.0], [0.3, 0.5, 0.4]]);
    let create_class =
        |class: [f64; 3]| Replicated::join(&class.map(|p| Bernoulli::with(p).unwrap())).unwrap();
    let start = Mixture::with([0.5, 0.5], &probabilities.map(create_class))?;
    let compute_density = |row: &[f64; 3]| {
        let get_term =
            |(x, p): (&f64, &f64)| if x.is_nan() { 1.0 } else { x * p + (1.0 - x) * (1.0 - p) };
        probabilities
            .iter()
            .map(|class| 0.5 * row.iter().zip(class).map(get_term).product::<f64>())
            .sum::<f64>()
    };
    let data = observed.weighted(&weights);
    let expected =
        rows.iter().zip(&weights).map(|(row, weight)| weight * compute_density(row).ln());
    assert_close(&[start.log_likelihood(&data)?], &[expected.sum()], 1e-12);
    // Only a call with several steps collapses the repeated rows.
    let (collapsed, plain) = (start.em_steps(&data, 2)?, start.em_step(&data)?.em_step(&data)?);
    assert_close(&collapsed.mean(), &plain.mean(), 1e-12);
    assert_close(&[collapsed.log_likelihood(&data)?], &[plain.log_likelihood(&data)?], 1e-12);
    assert!(plain.log_likelihood(&data)? > start.log_likelihood(&data)?);
    Ok(())
}

#[test]
#[ignore = "fits 30 seeds and 2,000 restarts"]
fn slow_default_search_matches_many_restarts_for_all_seeds() -> Result<()> {
    let frame = read_survey()?.select_columns(["exercise", "smokes", "diet", "doctor"])?;
    let family = Mixture::of(Product::infer(&frame)?, 4);
    let best = family.fit_with(&frame, FitOptions::new().restarts(2000))?.log_likelihood;
    for seed in 0..30 {
        let fit = family.fit_with(&frame, FitOptions::new().seed(seed))?;
        assert!(
            fit.log_likelihood > best - 0.05,
            "seed {seed}: {} is below {best}",
            fit.log_likelihood
        );
    }
    Ok(())
}

#[test]
fn a_new_file_is_matched_by_name_and_label() -> Result<()> {
    let training = read_frame("pain,dose,n\nNone,10,0\nMild,30,3\nSevere,30,1\nNone,20,4\n")?;
    let model = Product::infer(&training.with_categorical(["dose"])?)?.fit(&training)?.model;
    #[cfg(feature = "serde")]
    let model = Point::<Standard, Product>::from_json(&model.to_json()?)?;
    let score = |text: &str| model.log_densities(&read_frame(text)?);
    let expected = [(0.25_f64 * 0.5).ln() - 2.0, (0.5_f64 * 0.25).ln() - 2.0];
    assert_close(&score("id,N,dose,pain\nx,0,30,Severe\ny,0,10.0,None\n")?, &expected, 1e-12);
    assert_close(&score("pain,dose,n\nNA,NA,0\n")?, &[-2.0], 1e-12);
    assert_eq!(
        Frame::from_codes(model.manifold().schema(), &[model.mode()?])?.labels("pain")?,
        [Some("None")]
    );

    let outside = ErrorKind::OutsideSupport;
    assert_error(
        score("pain,dose,n\nMild,10,0\n\nmild,10,0\n"),
        outside,
        &["line 4", "'pain'", "\"mild\""],
    );
    assert_error(score("pain,dose,n\nMild,1,0\n"), outside, &["line 2", "'dose'"]);
    assert_error(score("pain,dose,n\nMild,10,few\n"), ErrorKind::BadFile, &["'n'"]);
    assert_error(
        score("pain,dose,n\nMild,10,8O\n"),
        ErrorKind::BadFile,
        &["line 2, column 'n': \"8O\" is not a number"],
    );
    let labelled = read_frame("pain,dose,n\nNA,NA,2\n")?.with_categorical(["n"])?;
    assert_close(&model.log_densities(&labelled)?, &[2_f64.ln() - 2.0], 1e-12);
    assert_error(score("pain,amount,n\nMild,10,0\n"), ErrorKind::ShapeMismatch, &["'dose'"]);
    assert_error(
        score("pain,dose,n\nNone,10,0\n"),
        ErrorKind::BadFile,
        &["'pain'", "with_categorical"],
    );
    assert_error(model.factor::<Normal>("n"), ErrorKind::InvalidParameter, &["'n'", "poisson"]);
    Ok(())
}

#[test]
fn chunks_and_sequences_with_different_levels_are_recoded() -> Result<()> {
    let chunks = [read_frame("q,n\nb,0\nc,3\nc,1\n")?, read_frame("n,q\n2,a\n4,c\nNA,a\n")?];
    let whole = read_frame("q,n\nb,0\nc,3\nc,1\na,2\nc,4\na,NA\n")?;
    let family = Product::infer(&whole)?;
    let expected = family.fit(&whole)?.model;
    let joined = Series::join(&chunks)?;
    for model in
        [family.fit(&joined)?.model, family.fit_chunks(|| &chunks, FitOptions::new())?.model]
    {
        assert_close(model.coords(), expected.coords(), 1e-4);
    }
    let streamed = family.fit_stream(&chunks, FitOptions::new())?;
    assert_close(&[streamed.probability("q", "a")?], &[1.0 / 3.0], 1e-2);

    let chain = Hmm::with([1.0], &matrix![1.0], std::slice::from_ref(&expected))?;
    assert_close(&[chain.log_likelihood(&joined)?], &[expected.log_likelihood(&whole)?], 1e-12);
    let mut filter = chain.online();
    filter.run(&chunks[1])?;
    assert_close(&[filter.log_likelihood()], &[expected.log_likelihood(&chunks[1])?], 1e-12);
    assert!(expected.bootstrap(&joined, 20, &mut seeded(0))?.get("probability[q,c]").is_ok());
    Ok(())
}

#[test]
fn errors_name_the_line_and_column_of_the_given_frame() -> Result<()> {
    let training = read_frame("cost,n\n1.5,0\n2.5,3\n4,1\n")?;
    let family = Product::new(&training, &[ColumnFamily::Gamma, ColumnFamily::Poisson])?;
    let class = family.fit(&training)?.model;
    let mixture = Mixture::with([0.5, 0.5], &[class.clone(), class.clone()])?;
    let chain = Hmm::with([1.0], &matrix![1.0], std::slice::from_ref(&class))?;
    let zero_cost = read_frame("id,n,cost\na,1,2\n\nb,2,0\nc,0,3\n")?;
    let fractional_count = read_frame("id,cost,n\na,2,1\n\nb,1,5.5\nc,3,0\n")?;
    for (frame, name) in [(&zero_cost, "cost"), (&fractional_count, "n")] {
        for result in [
            family.fit(frame).map(drop),
            family.fit_chunks(|| [frame], FitOptions::new()).map(drop),
            family.fit_stream([frame], FitOptions::new()).map(drop),
            mixture.refit(frame).map(drop),
            mixture.posteriors(frame).map(drop),
            mixture.impute(frame).map(drop),
            chain.log_likelihood(frame).map(drop),
        ] {
            let error = result.unwrap_err();
            assert_eq!((error.row(), error.column()), (Some(1), Some(2)), "{error}");
            assert!(error.to_string().contains(&format!("line 4, column '{name}': ")), "{error}");
            assert!(!error.reason().contains("line 4"), "{error}");
        }
    }
    let constant_cost = family.fit(&read_frame("n,cost\n1,2\n3,2\n")?).unwrap_err();
    assert_eq!((constant_cost.column(), constant_cost.column_name()), (Some(1), Some("cost")));

    let reordered = training.select_columns(["n", "cost"])?;
    let error = Mixture::of(family, 1).with_noise().fit(&reordered).unwrap_err();
    assert_eq!(error.column(), Some(0));
    assert!(error.to_string().starts_with("column 'n': uniform noise"), "{error}");

    let certain = read_frame("flag\n0\n0\n")?;
    let model = Mixture::with([1.0], &[Product::infer(&certain)?.fit(&certain)?.model])?;
    assert_error(
        model.posteriors(&read_frame("flag\n0\n1\n")?),
        ErrorKind::ImpossibleObservation,
        &["line 3"],
    );
    Ok(())
}

#[test]
fn cross_validation_excludes_only_the_rows_with_an_unseen_label() -> Result<()> {
    for offset in [0.0, 100.5] {
        let format_row = |i: u32| {
            let label = if i == 0 { "c" } else { ["a", "b"][i as usize % 2] };
            format!("{label},{}\n", offset + f64::from(if i < 70 { i % 3 } else { i }))
        };
        let frame = read_frame(&format!("g,x\n{}", String::from_iter((0..100).map(format_row))))?;
        let family = Product::infer(&frame)?;
        let reordered = frame.select_columns(["x", "g"])?;
        let actual = cross_validate(&reordered, 5, |training| family.fit(training))?;
        assert_eq!(actual.folds.iter().map(|fold| fold.1).sum::<f64>(), 99.0);
        assert_eq!(actual.unscored_row_count, 1);
        assert!(actual.to_string().contains("1 row not scored"), "{actual}");
    }
    Ok(())
}
