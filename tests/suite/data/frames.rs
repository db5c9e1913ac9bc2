//! Categorical columns of CSV files, and the operations on frames.

use goal::Result;
use goal::prelude::*;

use crate::support::*;

fn read_frame(text: &str) -> Result<Frame> {
    Csv::parse(text, ',')?.table()
}

#[test]
fn labels_are_trimmed_sorted_and_round_trip_as_csv() -> Result<()> {
    let text = "site,a\n\"Zürich, west\",1\n\nn/a,2\n# paused\n,4\n  b\u{a0},8\n\"say \"\"A\"\"\",3\nb,0\nC,0\nTotal,18\n";
    for text in [text.to_owned(), text.replace('\n', "\r\n")] {
        let frame = read_frame(&text)?;
        assert_eq!(frame.lines(), Csv::parse(&text, ',')?.columns(["a"])?.lines());
        assert_eq!(frame.levels("SITE")?, ["b", "C", "say \"A\"", "Zürich, west"]);
        assert_eq!(frame.labels("site")?[..4], [Some("Zürich, west"), None, None, Some("b")]);
        assert_eq!(read_frame(&frame.to_string())?.labels("site")?, frame.labels("site")?);
    }
    Ok(())
}

#[test]
fn non_breaking_spaces_in_labels_are_spaces() -> Result<()> {
    let frame = read_frame("n,q\n1,A lot\n2,A\u{a0}lot\n3,Some\n4,A\u{202f}lot\n")?;
    assert_eq!(frame.levels("q")?, ["A lot", "Some"]);
    assert_eq!(frame.labels("q")?, ["A lot", "A lot", "Some", "A lot"].map(Some));
    Ok(())
}

#[test]
fn only_the_usual_markers_are_missing_among_labels() -> Result<()> {
    let labels = ["Inf", "Na", "No", "None", "none", "null", "true"];
    let markers = ["", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "\\N"];
    let rows = labels.iter().chain(&markers).map(|label| format!("1,{label}\n"));
    let frame = read_frame(&format!("n,q\n{}", String::from_iter(rows)))?;
    assert_eq!(frame.levels("q")?, labels);
    assert_eq!(frame.drop_incomplete_rows().row_count(), labels.len());
    assert_eq!(read_frame("n,q\n1,None\n2,5\n")?.drop_incomplete_rows().lines(), [3]);
    Ok(())
}

#[test]
fn answers_that_resemble_totals_or_notes_are_rows() -> Result<()> {
    for (text, row_count) in [
        ("q,r\nSome,Good\nNone,Poor\nSome,Good\nAll,Average\n", 4),
        ("q,r\nAll,x\nNone,y\nAll,y\nNone,x\nAll,x\nAll,y\nAll,y\n", 7),
        ("age,r\n18-24,a\n25-34,b\n18-24,a\n25-34,b\n35+,b\nRefused,a\n", 6),
        ("q,n\nTotal agreement,1\nNo,2\nTotal agreement,5\nAverage,7\n", 4),
        ("q,r\nyes,a\nno,b\n,\nyes,\n", 3),
        ("q,r\n<5,a\n>5,b\n?,\n", 3),
        ("q\nyes\n\nno\n\nmaybe\n", 3),
        ("q;r\nyes, often;a\nno;b\n\nSource: a survey\n", 2),
    ] {
        assert_eq!(read_frame(text)?.row_count(), row_count, "{text:?}");
    }
    assert_eq!(Csv::parse("q,r\nyes,a\n,\nno,b\n", ',')?.steps(0..2)?.lines(), [2, 3, 4]);
    assert_error(read_frame("q,r\na,x\n#1,y\nb,x\n"), ErrorKind::BadFile, &["line 3", "comment"]);
    Ok(())
}

#[test]
fn a_typo_among_numbers_is_not_a_category() -> Result<()> {
    for (text, line) in [
        ("q,x\na,1\nb,2O\na,3\n", "line 3"),
        ("q,x\na,l\nb,2\n", "line 2"),
        ("q,x\na,low\nb,high\na,7\n", "line 4"),
    ] {
        assert_error(read_frame(text), ErrorKind::BadFile, &[line, "'x'", "with_categorical"]);
        assert!(Csv::parse(text, ',')?.with_categorical(["x"])?.table()?.levels("x").is_ok());
    }
    Ok(())
}

#[test]
fn numeric_consumers_reject_a_text_column() -> Result<()> {
    let frame = read_frame("q\nNA\nyes\nno\nyes\n")?;
    let (p, series) = (Poisson::with(1.0)?, Series::new(&frame)?);
    let chain = Hmm::with([1.0], &matrix![1.0], std::slice::from_ref(&p))?;
    assert_error(Poisson.fit(&frame), ErrorKind::BadFile, &["line 3", "'q'", "Product"]);
    for result in [
        Poisson.average_statistic(&frame).map(drop),
        p.log_densities(&frame.weighted(&[1.0; 4])).map(drop),
        p.log_likelihood(&series).map(drop),
        p.online_em().update(&frame),
        chain.viterbi(&frame).map(drop),
        chain.online().run(&frame),
        Series::new(&[1, 2, 3, 4])?.with_inputs(&frame).map(drop),
        Frame::new(["code"], &frame).map(drop),
        frame.values("q").map(drop),
        frame.map_values("q", f64::ln).map(drop),
    ] {
        assert_error(result, ErrorKind::BadFile, &["'q'"]);
    }
    assert_close(&[p.log_likelihood(&frame.to_codes())?], &[-3.0], 1e-12);
    Ok(())
}

#[test]
fn operations_keep_names_labels_and_lines() -> Result<()> {
    let frame = read_frame("id,dose,reply\na,30,Yes\nb,5,Refused\nc,NA,No\n\nd,30,yes\n")?;
    let selected = frame.select_columns(["reply", "dose"])?.select_rows([3, 0])?;
    assert_eq!(
        (&*selected.to_string(), selected.lines()),
        ("reply,dose\nyes,30\nYes,30", &[6, 2][..])
    );
    assert_eq!(frame.drop_columns(["id"])?.names(), ["dose", "reply"]);
    assert_eq!(frame.filter_values("dose", |dose| dose != 5.0)?.lines(), [2, 6]);
    assert_eq!(frame.filter_labels("reply", |reply| reply == "No")?.lines(), [4]);
    assert_eq!(frame.map_values("dose", |dose| dose / 5.0)?.values("dose")?[..2], [6.0, 1.0]);
    let merged = frame.map_labels("reply", |reply| match reply {
        "Refused" => None,
        "yes" => Some("Yes"),
        _ => Some(reply),
    })?;
    assert_eq!(merged.labels("reply")?, [Some("Yes"), None, Some("No"), Some("Yes")]);
    let declared = frame.with_categorical(["dose"])?;
    assert_eq!(declared.levels("dose")?, ["5", "30"]);
    assert_eq!(declared.labels("dose")?, [Some("30"), Some("5"), None, Some("30")]);
    assert_eq!(frame.filter_values("dose", |_| false)?.to_string(), "id,dose,reply");

    let invalid = ErrorKind::InvalidParameter;
    assert_error(frame.select_rows(0..), invalid, &["below 4"]);
    assert_error(frame.select_columns(["dosage"]), invalid, &["'dosage'", "\"dose\""]);
    assert_error(frame.drop_columns(frame.names()), invalid, &["at least 1"]);
    assert_error(frame.labels("dose"), invalid, &["'dose'", "with_categorical"]);
    let logs = frame.map_values("dose", |dose| (dose - 5.0).ln());
    assert_error(logs, ErrorKind::NonFiniteInput, &["line 3", "'dose'"]);
    assert_error(
        Frame::from_codes(frame.schema(), &[[0.0, 1.0, 0.5]]),
        ErrorKind::OutsideSupport,
        &["'reply'"],
    );
    assert_error(Frame::new(["a"], &[[1, 2]]), ErrorKind::ShapeMismatch, &["name"]);
    Ok(())
}

#[test]
fn removing_a_step_splits_its_sequence() -> Result<()> {
    let frame = Csv::parse("id,x\na,1\na,2\na,NA\na,4\nb,5\nb,6\n", ',')?.sequences(["x"], "id")?;
    assert_eq!(frame.drop_incomplete_rows().lengths(), [2, 1, 2]);
    Ok(())
}
