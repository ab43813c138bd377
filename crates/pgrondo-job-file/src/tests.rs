use std::io::{Cursor, Read, repeat};
use std::path::Path;

use clap::Parser;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use super::{Reader, Settings};

#[derive(Parser)]
struct Call {
    #[arg(long)]
    file: String,
    #[command(flatten)]
    settings: Settings,
}

/// `call` is the file's name and then any flags.
fn open(call: &str, source: impl Read + Send + 'static) -> anyhow::Result<Reader> {
    let call = Call::parse_from(["test", "--file"].into_iter().chain(call.split(' ')));
    Reader::open(Box::new(source), Path::new(&call.file), &call.settings)
}

fn read(call: &str, bytes: impl Into<Vec<u8>>) -> Result<Vec<String>, String> {
    let read_all = |mut reader: Reader| {
        let records = std::iter::from_fn(|| reader.read().transpose());
        records
            .map(|record| Ok(record?.args.get().to_owned()))
            .collect::<anyhow::Result<_>>()
    };
    open(call, Cursor::new(bytes.into()))
        .and_then(read_all)
        .map_err(|error| error.to_string())
}

#[track_caller]
fn assert_refused(call: &str, bytes: impl Into<Vec<u8>>, start: &str, cause: &str) {
    let message = read(call, bytes).unwrap_err();
    assert!(
        message.starts_with(start) && message.contains(cause),
        "{message}"
    );
}

#[test]
fn a_table_gives_the_same_jobs_however_it_was_saved() {
    let clean = [
        r#"{"name":"Zoë","zip":"01234"}"#,
        r#"{"name":"Bo, Jr.","zip":""}"#,
    ];
    for saved in [
        "name,zip\nZoë,01234\n\"Bo, Jr.\",\n",
        "\u{feff}name,zip\r\nZoë,01234\r\n\"Bo, Jr.\",",
        "name,zip\r\r\nZoë,01234\r\r\n\"Bo, Jr.\",\r\r\n",
        "name;zip\nZoë;01234\nBo, Jr.;\n",
        "sep=;\nname;zip\nZoë;01234\nBo, Jr.;\n",
        "name\tzip\nZoë\t01234\nBo, Jr.\t\n",
        "name , zip\n Zoë , 01234\n \"Bo, Jr.\" , \n",
        "\n\nname,zip\n\nZoë,01234\n  \n,\n\"Bo, Jr.\",\n,\n\n",
        ",name,zip,\n,Zoë,01234,\n,\"Bo, Jr.\",,\n",
        "Customer export\nname,zip\nZoë,01234\n\"Bo, Jr.\",\n",
        "customers,\nname,zip\nZoë,01234\n\"Bo, Jr.\",\n",
        "Customers, March\nby region\n\nname;zip\nZoë;01234\nBo, Jr.;\n",
    ] {
        assert_eq!(read("-", saved).expect(saved), clean, "{saved:?}");
    }
}

#[test]
fn a_table_of_one_column_keeps_every_row() {
    let clean = [
        r#"{"email":"a@example.com"}"#,
        r#"{"email":"b@example.com"}"#,
    ];
    for saved in [
        "email\na@example.com\nb@example.com\n",
        "email;\na@example.com;\n;\nb@example.com;\n",
        "\"email\",\n\"a@example.com\",\n\"b@example.com\",\n",
    ] {
        assert_eq!(read("a.csv", saved).expect(saved), clean, "{saved:?}");
    }
    let names = "name\nLovelace, Ada\nHopper, Grace\n";
    assert_refused(
        "a.csv",
        names,
        "line 1",
        "--header-line 1 or --header-line 2",
    );
    assert_eq!(
        read("a.csv --header-line 1", names).unwrap()[0],
        r#"{"name":"Lovelace, Ada"}"#
    );
}

#[test]
fn a_doubtful_or_broken_table_is_refused_with_its_line() {
    for (saved, line, cause) in [
        ("a,b\n1,2\n\"3,4\n5,6\n", "line 3", "never closed"),
        (
            "a,b\n\"x\ny\",2\n\"5\" disk,4\n",
            "line 4",
            "after the closing quote",
        ),
        ("a,b\n1,2\n3,4,5\n", "line 3", "has no name"),
        ("a,b\n1,2\n3\n", "line 3", "after 1 of the 2 cells"),
        ("name,\nAda,x\nBo,y\n", "line 1", "--header-line 2"),
        ("a,a\n1,2\n", "line 1", "two columns"),
        ("a,b\n1,x\0\n", "line 2", "NUL"),
        (
            "ada@example.com,1\nbo@example.com,2\n",
            "line 1",
            "add a header row",
        ),
        (
            "Mailing list\n\nemail\na@example.com\n",
            "line 1",
            "--header-line 3",
        ),
        (
            "Exported by,Ada,\n\na,b,c\n1,2,3\n",
            "line 1",
            "--header-line 3",
        ),
        ("a,b\nx,1\ny,2\nTotal,3\n", "line 4", "totals"),
        ("a,b\n,(kg)\nx,1\n", "line 2", "units"),
        ("a,b\n1,2\n\u{feff}a,b\n3,4\n", "line 3", "the header again"),
    ] {
        assert_refused("a.csv", saved, line, cause);
    }
    assert_eq!(
        read("a.csv --every-row", "a,b\nx,1\nTotal,1\n")
            .unwrap()
            .len(),
        2
    );
}

#[test]
fn a_cell_is_text_until_its_column_is_given_a_type() {
    let table = "n,b,j\n12345678901234567890.10,TRUE,\"[1, 2]\"\n,,\"null\"\n";
    let text = r#"{"n":"12345678901234567890.10","b":"TRUE","j":"[1, 2]"}"#;
    assert_eq!(read("-", table).unwrap()[0], text);
    assert_eq!(
        read("- --type n=number --type b=boolean --type j=json", table).unwrap(),
        [
            r#"{"n":12345678901234567890.10,"b":true,"j":[1, 2]}"#,
            r#"{"n":null,"b":null,"j":null}"#
        ]
    );
    assert_refused("- --type m=number", table, "line 1", r#"has "n", "b", "j""#);
    assert_refused("- --type n=integer", table, "line 2", "whole number");
}

#[test]
fn a_number_that_could_mean_two_things_is_refused() {
    for (cell, cause) in [
        ("1.234", "--decimal point"),
        ("1,5", "--decimal comma"),
        ("007", "leading zero"),
    ] {
        assert_refused(
            "- --type n=number",
            format!("k;n\na;{cell}\n"),
            "line 2",
            cause,
        );
    }
    let comma = "- --type n=number --decimal comma";
    assert_eq!(
        read(comma, "k;n\na;1,50\n").unwrap(),
        [r#"{"k":"a","n":1.50}"#]
    );
    assert_refused(comma, "k;n\na;1.234,5\n", "line 2", "thousands");
}

#[test]
fn json_values_keep_their_text_in_every_shape() {
    let values = [
        r#"{"n":123456789012345678901234567890.10}"#,
        r#"{"s":"]},\"\\"}"#,
    ];
    let [a, b] = values;
    for saved in [
        format!("{a}\n \n{b}"),
        format!("[{a},{b}]"),
        format!("[\n{a} ,\n{b}\n]\n"),
        format!("{a}{b}"),
    ] {
        assert_eq!(read("-", &*saved).unwrap(), values, "{saved}");
    }
    assert_eq!(read("a.jsonl", "[1,2]\n[3]\n").unwrap(), ["[1,2]", "[3]"]);
    assert_eq!(
        read("a.jsonl --format jsonl", "[1,2]\n").unwrap(),
        ["[1,2]"]
    );
    assert_eq!(read("-", "{\n \"a\": 1\n}\n{\n}\n").unwrap().len(), 2);
    assert_eq!(read("-", " [ ] ").unwrap().len(), 0);
}

#[test]
fn broken_json_is_refused_with_its_line() {
    for (name, saved, line, cause) in [
        ("-", "{}\n\n{\"a\":1\n{}\n", "line 3", "not closed"),
        ("-", "{}\n{\"a\":NaN}\n", "line 2", "NaN"),
        ("-", "[{},\n{\"a\":\n tru}]", "line 3", "begins on line 2"),
        ("-", "[{},\n{},\n]", "line 2", "no comma after"),
        ("-", "[{}\n{}]", "line 1", "comma is missing"),
        ("-", "[{},\n{}", "line 2", "cut short"),
        ("-", "[\n{}]\n{}", "line 3", "more after"),
        ("-", "[{},{}]\n[{}]\n", "line 2", "--format jsonl"),
        ("a.json", "// jobs\n[]", "line 1", "comments"),
        ("a.jsonl", "[{},{}]\n", "line 1", "--format json"),
    ] {
        assert_refused(name, saved, line, cause);
    }
}

#[test]
fn other_encodings_are_read_only_when_named() {
    let latin = b"name,city\nAda,London\nZo\xEB,K\xF6ln\n";
    assert_refused("-", latin, "line 3", "--encoding");
    assert_eq!(
        read("- --encoding latin1", latin).unwrap()[1],
        r#"{"name":"Zoë","city":"Köln"}"#
    );
    assert_refused(
        "a.xlsx",
        b"PK\x03\x04...",
        "the file is a spreadsheet",
        "CSV",
    );
}

#[test]
fn an_endless_record_is_refused_at_the_limit() {
    let mut reader = open("-", Cursor::new("{}\n\"").chain(repeat(b'x'))).unwrap();
    reader.read().unwrap();
    let message = reader.read().unwrap_err().to_string();
    assert!(
        message.starts_with("line 2") && message.contains("32 MiB"),
        "{message}"
    );
}

#[test]
fn jobs_come_before_the_file_has_ended() {
    for start in ["[{\"a\":1},{},", "{\"a\":1}\n{}\n", "a,b\n1,2\n3,4\n"] {
        let mut reader = open("-", Cursor::new(start).chain(repeat(b'\n'))).unwrap();
        assert!(reader.read().unwrap().is_some());
    }
}

#[test]
fn characters_and_line_ends_survive_the_seams_between_chunks() {
    let saved = format!("a,b\r\n{}", "é😀,\"x\r\n\"\r\n".repeat(30_000));
    let jobs = read("-", saved).unwrap();
    assert_eq!(jobs, vec![r#"{"a":"é😀","b":"x\n"}"#; 30_000]);
}

fn save(text: &str, line_end: &str, encoding: u8) -> Vec<u8> {
    let text = text.replace('\n', line_end);
    let marked = format!("\u{feff}{text}");
    match encoding {
        0 => text.into_bytes(),
        1 => marked.into_bytes(),
        2 => marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        3 => marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        _ => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
    }
}

fn parsed(jobs: Result<Vec<String>, String>) -> Result<Vec<Value>, String> {
    jobs.map(|jobs| {
        jobs.iter()
            .map(|job| serde_json::from_str(job).unwrap())
            .collect()
    })
}

const CELL: &str = "[a0 ,;|\t\n\"\\\\é😀\\]{]{0,6}";

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_table_reads_back_as_it_was_written(
        rows in prop::collection::vec((CELL, CELL, "[0-9]{1,25}"), 1..6),
        separator in prop::sample::select(vec![",", ";", "\t", "|"]),
        title in prop::sample::select(vec!["", "\n", "Orders of March\n\n"]),
        line_end in prop::sample::select(vec!["\n", "\r\n", "\r"]),
        (encoding, quote_all, blank_rows) in (0..5_u8, any::<bool>(), any::<bool>()),
    ) {
        let write = |cells: [&str; 3]| {
            let cells = cells.map(|cell| {
                let is_plain = !quote_all && cell == cell.trim() && !cell.contains(['"', '\n']) && !cell.contains(separator);
                if is_plain { cell.to_owned() } else { format!("\"{}\"", cell.replace('"', "\"\"")) }
            });
            cells.join(separator) + if blank_rows { "\n\n" } else { "\n" }
        };
        let body: String = rows.iter().map(|(a, b, n)| write([a, b, n])).collect();
        let saved = save(&format!("{title}{}{body}", write(["left", "right", "n"])), line_end, encoding);
        let wanted = rows.iter().map(|(a, b, n)| json!({"left": a, "right": b, "n": n})).collect();
        prop_assert_eq!(parsed(read("-", saved)), Ok(wanted));
    }

    #[test]
    fn any_json_reads_back_as_it_was_written(
        items in prop::collection::vec((CELL, prop::collection::vec(CELL, 0..3)), 0..6),
        line_end in prop::sample::select(vec!["\n", "\r\n", "\r"]),
        (encoding, shape) in (0..5_u8, 0..4),
    ) {
        let values: Vec<Value> = items.iter().map(|(key, list)| json!({key: list})).collect();
        let text = match shape {
            0 => values.iter().map(|value| format!("{value}\n")).collect(),
            1 => values.iter().map(|value| format!("{value:#}\n")).collect(),
            2 => json!(values).to_string(),
            _ => format!("{:#}", json!(values)),
        };
        prop_assert_eq!(parsed(read("-", save(&text, line_end, encoding))), Ok(values));
    }

    #[test]
    fn any_bytes_give_jobs_or_a_line(
        text in "[\\[\\]{}\",;:\\\\a1é \n\r\t\0]{0,30}",
        name in prop::sample::select(vec!["-", "a.csv", "a.json", "a.jsonl"]),
    ) {
        if let Err(message) = parsed(read(name, text)) {
            prop_assert!(message.starts_with("line "), "{}", message);
        }
    }
}

#[test]
fn a_files_own_replacement_character_is_kept_and_a_malformed_sequence_is_refused() {
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| -> Vec<u8> {
        text.encode_utf16().flat_map(bytes).collect()
    };
    // Long enough that some of the characters lie across two reads.
    let line = format!("\"a{}\"", "\u{fffd}".repeat(70_000));
    let text = format!("{line}\n");
    let gb18030 = encoding_rs::GB18030.encode(&text).0.into_owned();
    for (name, sound, malformed) in [
        ("utf-8", text.clone().into_bytes(), &b"\xFF"[..]),
        ("utf-16le", utf16(&text, u16::to_le_bytes), b"\0\xDC"),
        ("utf-16be", utf16(&text, u16::to_be_bytes), b"\0"),
        ("gb18030", gb18030, b"\xFF"),
    ] {
        let call = format!("a.jsonl --encoding {name}");
        assert!(read(&call, sound.clone()).unwrap() == [&*line], "{name}");
        assert_refused(&call, [&sound, malformed].concat(), "line 2", "not valid");
    }
    let call = "a.jsonl --encoding shift_jis";
    assert_refused(call, b"1\n\"\x81\"", "line 2", "not valid Shift_JIS");
}
