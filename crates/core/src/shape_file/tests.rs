use super::number::{Flaw, Precision, parse};
use super::*;

const FIELDS: [&str; 2] = ["m", "n"];

fn read(bytes: impl AsRef<[u8]>) -> Result<Vec<(Vec<i64>, u64)>, Mistake> {
    let rows = Table::open(bytes.as_ref().into(), &FIELDS)?
        .unwrap()
        .rows(&FIELDS)?;
    Ok(rows.into_iter().map(|it| (it.shape, it.launches)).collect())
}

#[test]
fn every_way_to_save_a_table_reads_the_same() {
    let texts = [
        "m,n,launches\n8,4096,1200\n1,64,1\n",
        "\u{feff}m,n,launches\r\n8,4096,1200\r\n1,64,",
        "m,n,launches\r8,4096,1200\r1,64\r",
        "sep=;\nLaunches;N;M;;\n1.200;4.096;8;;\n;;;;\n1;64,0;1;;\n",
        "m\tn\tlaunches\n8\t4 096\t1,200\n1\t6.4E+1\t1\n",
        "\"m\", \"n\" ,\"launches\"\n \"8\" ,\"4,096\",1.20E+03\n\n1.0,64.00,+1\n",
        "Shapes of May, by m\n\n# m, n, launches\nm,n,launches\n8,4096,1200\n#2,2,2\nm,n,launches\n1,64,1\n",
        ",m,n,note,#id,launches\n0,8,4096,\"a, \"\"b\"\"\nc\",7,1200\n1,1,64,2\" wide,8,1,late\n",
        "#,m,n,share,launches\n1,8,4096,0.9,1200\n2,1,64,0.1,1\n",
    ];
    let wanted = Ok(vec![(vec![8, 4096], 1200), (vec![1, 64], 1)]);
    for text in texts {
        assert_eq!(read(text), wanted, "{text}");
    }
    assert_eq!(
        read(b"m;n;launches;x\n8;4\xa0096;1200;gr\xf6\xdfe\n1;64\n"),
        wanted
    );
}

#[test]
fn a_number_is_read_only_if_it_has_one_meaning() {
    for (cell, delimiter, wanted) in [
        ("1,048,576.00", b',', Ok(1_048_576)),
        ("1.048.576,00", b';', Ok(1_048_576)),
        ("1,024.000", b',', Ok(1024)),
        ("1.048.576", b';', Ok(1_048_576)),
        ("4,096E+03", b';', Ok(4096)),
        ("1e6", b',', Ok(1_000_000)),
        ("1,000", b',', Ok(1000)),
        ("8.000", b',', Ok(8)),
        ("0.0", b',', Ok(0)),
        ("8.000", b';', Err(Flaw::Ambiguous)),
        ("4.096", b',', Err(Flaw::Ambiguous)),
        ("1.05E+06", b',', Err(Flaw::Rounded)),
        ("1.5", b',', Err(Flaw::NotWhole)),
        ("NaN", b',', Err(Flaw::NotWhole)),
        ("-1", b',', Err(Flaw::NotWhole)),
        ("1e300", b',', Err(Flaw::TooLarge)),
        ("9223372036854775808", b',', Err(Flaw::TooLarge)),
        ("1 2", b',', Err(Flaw::NotWhole)),
        ("01.02.2024", b',', Err(Flaw::NotWhole)),
        ("4k", b',', Err(Flaw::NotWhole)),
        (".", b',', Err(Flaw::NotWhole)),
    ] {
        assert_eq!(parse(cell, delimiter, Precision::Exact), wanted, "{cell}");
    }
}

#[test]
fn a_mistake_names_its_line_and_its_cause() {
    for (text, wanted) in [
        ("m,k\n1,2\n", "line 1: there is no column `n`"),
        ("1,2\n3,4\n", "line 1: there is no column `m`"),
        ("m,n,N\n1,2,3\n", "line 1: there are two columns `n`"),
        ("\nm,n,count\n1,2,3\n", "line 2: the column `count` is no"),
        ("m,n\r\n1,2\r\n\r\n3\r\n", "line 4: `n` is empty"),
        ("m,n\n1,4,096\n", "line 2: the row has more cells"),
        ("m,n\n1,2\nTotal,2\n", "line 3: `m` is `Total`"),
        ("m,n\n#REF!,2\n", "line 2: `m` is `#REF!`"),
        ("m,n,launches\n1,2,-3\n", "line 2: `launches` is `-3`"),
        ("m,n\n1,2\n\"3,4\n", "line 3: a quote is never closed"),
        ("m\0,\0n\0", "line 1: it is UTF-16"),
    ] {
        let mistake = read(text).unwrap_err().to_string();
        assert!(mistake.starts_with(wanted), "{text}\n{mistake}");
    }
    let long = format!("m,n\n{}", "1,2\n".repeat(MAX_ROWS + 1));
    assert!(read(long).unwrap_err().message.contains("limit of 500000"));
}

#[test]
fn adding_keeps_the_form_and_the_notes() {
    let counts = Counts::from([(vec![1, 2], 5), (vec![3, 4], 1), (vec![5, 6], 9)]);
    let added = |bytes: &[u8]| add(bytes, &FIELDS, &counts).unwrap().0;
    for (before, after) in [
        ("", "m,n,launches\n5,6,9\n1,2,5\n3,4,1\n"),
        ("# mine", "# mine\nm,n,launches\n5,6,9\n1,2,5\n3,4,1\n"),
        (
            "\u{feff}May\r\nN;Launches;M;why\r\n2,0;1.200;1;\"a;b\"\r\n7;;7\r\n2;1;1",
            "\u{feff}May\r\nN;Launches;M;why\r\n2,0;1205;1;\"a;b\"\r\n7;;7\r\n2;1;1\r\n6;9;5;\r\n4;1;3;\r\n",
        ),
        (
            "m,n\n1,2\n7,7,rare\n",
            "m,n,,launches\n1,2,,6\n7,7,rare,1\n5,6,,9\n3,4,,1\n",
        ),
    ] {
        assert_eq!(String::from_utf8(added(before.as_bytes())).unwrap(), after);
    }
    assert!(added(b"m,n,launches,x\n1,2,1,\xf6\n").starts_with(b"m,n,launches,x\n1,2,6,\xf6\n"));
    assert!(add(b"m,n\n1,x\n", &FIELDS, &counts).is_err());
}
