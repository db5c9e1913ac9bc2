//! CSV files as people save them.

use goal::prelude::*;

use crate::support::*;

const CLEAN: &str = "id,a,b\nx,1.5,2\ny,NA,4\nx,5,\n";

fn cells(text: &str, separator: char) -> goal::Result<String> {
    Ok(format!("{:?}", Csv::parse(text, separator)?.columns(["a", "b"])?.cells()))
}

#[test]
fn other_forms_give_the_clean_numbers() {
    for (text, separator) in [
        (CLEAN.to_owned(), ','),
        (format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")), ','),
        (format!("\n,,\n{}", CLEAN.replace('\n', "\n,,\n\n")), ','),
        (CLEAN.replace(',', " , ").to_uppercase(), ','),
        (CLEAN.replace("1.5", "\"1.5\""), ','),
        (CLEAN.replace(',', ";"), ';'),
        (CLEAN.replace(',', "\t"), '\t'),
        (CLEAN.replace(',', "\t"), ','),
        (CLEAN.replace(',', "|"), ','),
        (CLEAN.replace(',', ";").replace('.', ","), ','),
        (CLEAN.replace(',', "\t").replace('.', ","), ','),
        (CLEAN.replace('\n', "\r"), ','),
        (CLEAN.replace('\n', ",\n"), ','),
        (format!("sep=:\n{}\u{1a}", CLEAN.replace(',', ":")), ','),
        (format!("# rate, 10, 20\n{}# end, ok\n", CLEAN.replace("y,", "# paused\ny,")), ','),
        ("# a,b\n1.5,2\nnan,4\n5,nan\n".into(), ','),
        ("# a b\n  1.5   2\nnan 4\n5 nan\n".into(), ','),
        ("a,b\n1,1.5,2\n2,,4\n3,5,\n".into(), ','),
        (format!("Trials\n{CLEAN}"), ','),
        (format!("Trials, 2024,\nsecond run,,\n\n{CLEAN}\nSource: a notebook\n"), ','),
        (format!("{CLEAN}Total,6.5,6\n"), ','),
        (CLEAN.replace("NA", "#N/A").replace("5,\n", "5,nan\n"), ','),
        (CLEAN.replace('y', "\"two\nlines, and a \"\"quote\"\"\""), ','),
        (",a,b\n0,1.5,2\n1,,4\n2,5,\n".into(), ','),
        ("\"a\",\"b\"\n\"1\",1.5,2\n\"2\",NA,4\n\"3\",5,NA\n".into(), ','),
    ] {
        assert_eq!(cells(&text, separator).unwrap(), "[1.5, 2.0, NaN, 4.0, 5.0, NaN]", "{text:?}");
    }
}

#[test]
fn ambiguous_files_are_errors() {
    let bad = ErrorKind::BadFile;
    assert_error(cells(CLEAN, ';'), bad, &["','", "separator"]);
    assert_error(cells("a;b\n1.234;2,5\n", ','), bad, &["line 2", "thousands"]);
    assert_error(cells("a,b,c\n1,2,x\n3,4,\"y\n5,6,z\n", ','), bad, &["line 3", "quote"]);
    assert_error(cells("a,b,c\n1,2,\"x\n3,4,y\n5,6,\"z\n", ','), bad, &["line 2", "quote"]);
    assert_error(cells(&format!("{CLEAN}Total,1,1\n"), ','), bad, &["line 5", "totals"]);
    let headerless =
        Csv::parse("5.1,3.5,setosa\n4.9,3.0,setosa\n", ',').and_then(|csv| csv.columns(0..2));
    assert_error(headerless, bad, &["line 1", "column names"]);
    assert_error(cells(&CLEAN.replace('.', ","), ','), bad, &["line 2", "decimal commas"]);
    assert_error(cells("1,2\n3,4", ','), bad, &["column names"]);
    assert_error(cells("\n", ','), bad, &["empty"]);
    assert_error(cells("a,c\n1,2", ','), ErrorKind::InvalidParameter, &["'b'"]);
    assert_error(Csv::read("no such file"), bad, &["no such file"]);
}

#[test]
fn sequences_are_brought_together_and_can_be_split() {
    let frame = Csv::parse(CLEAN, ',').unwrap().sequences(1..3, "ID").unwrap();
    assert_eq!((frame.lines(), frame.lengths()), (&[2, 4, 3][..], vec![2, 1]));
    let (first, rest) = frame.split_at(1).unwrap();
    assert_eq!((first.cells(), rest.lengths()), (&[1.5, 2.0][..], vec![1, 1]));
    assert_eq!(Series::new(&rest).unwrap().table_shape().unwrap(), (2, 2));
    assert_error(frame.split_at(4), ErrorKind::InvalidParameter, &["at most 3"]);
}

#[test]
fn an_unnamed_index_is_no_data() {
    for text in [",0,1\n0,1.5,2\n1,3,4\n", "\"\",\"a\",\"b\"\n\"1\",1.5,2\n\"2\",3,4\n"] {
        assert_eq!(Csv::parse(text, ',').unwrap().table().unwrap().cells(), [1.5, 2.0, 3.0, 4.0]);
    }
}

#[test]
fn other_encodings_give_the_same_names_and_numbers() {
    let (path, text) = (
        std::env::temp_dir().join(format!("encodings-{}.csv", std::process::id())),
        "größe,note\n1,é\n2,ß\n",
    );
    let latin: Vec<u8> = text.chars().map(|character| character as u8).collect();
    let wide = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [latin, wide] {
        std::fs::write(&path, bytes).unwrap();
        assert_eq!(Csv::read(&path).unwrap().columns(["größe"]).unwrap().cells(), [1.0, 2.0]);
    }
    std::fs::remove_file(path).unwrap();
}

#[test]
fn empty_steps_do_not_depend_on_the_columns_chosen() {
    let csv = Csv::parse("a,b\n1,10\n,\n\n,\n4,40\n,\n", ',').unwrap();
    for columns in [0..1, 1..2, 0..2] {
        assert_eq!(csv.steps(columns).unwrap().lines(), [2, 3, 5, 6]);
    }
}

fn read_column(text: &str) -> goal::Result<Vec<f64>> {
    Ok(Csv::parse(text, ',')?.steps(["x"])?.cells().to_vec())
}

#[test]
fn formatted_numbers_and_single_columns_are_read() {
    for text in [
        "x\n2906,5\n-850\n1200,25\n",
        "x\n2'906.5\n−850\n1 200.25\n",
        "d;x\n1.1.20;2.906,50\n2.1.20;-850,00\n3.1.20;1.200,25\n",
        "d,x\na,\"2,906.50\"\nb,-850.00\nc,\"1,200.25\"\n",
        "Flows\n\nx\n2906.5\n# paused\n-850\n1200.25\n\nSource: a notebook\n",
    ] {
        assert_eq!(read_column(text).unwrap(), [2906.5, -850.0, 1200.25], "{text:?}");
    }
}

#[test]
fn footers_and_grouped_digits_are_not_read_as_data() {
    let dated = "d,x\n2020-01-01,1.5\n2020-01-02,2.5\n2020-01-03,4.1\n";
    for (text, line) in [
        ("d;x\na;850\nb;2.906\n".to_owned(), "line 3"),
        ("x\n1\n#DIV/0!\n2\n".into(), "line 3"),
        ("x\ty\n2.906\t1,5\n".into(), "line 2"),
        ("x\n1.5\n2.5\n4.1\n3.3\n\n11.4\n".into(), "line 7"),
        (",x\n,1\n0,10.5\n1,12.5\n".into(), "line 2"),
        (format!("{dated}Source: a notebook, 2020\n"), "line 5"),
        (format!("{dated}Max,4.1\n"), "line 5"),
        (format!("{dated}2020-01-0"), "line 5"),
        (format!("{dated}#2020-01-04,999\n2020-01-05,3\n"), "line 5"),
    ] {
        assert_error(read_column(&text), ErrorKind::BadFile, &[line]);
    }
    assert_eq!(read_column(&format!("{dated}Total 2020,8.1\n")).unwrap(), [1.5, 2.5, 4.1]);
}

#[test]
fn a_last_row_that_is_one_sum_by_chance_is_data() {
    let csv = Csv::parse("a,b\n1,0\n1,2\n1,0\n1,3\n4,1\n", ',').unwrap();
    assert_eq!(csv.table().unwrap().lines(), [2, 3, 4, 5, 6]);
}
