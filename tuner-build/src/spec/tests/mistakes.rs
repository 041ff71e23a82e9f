use tuner_core::error::{Place, SpecError};

use super::{FOUR_FLOATS, Package, SCALE, npy, scale_with};

/// What follows [`SCALE`] in each row's spec.
const STRUCTS: &str = r#"
[struct.View]
fields = [{ name = "data", type = "*const f32" }, { name = "len", type = "i32" }]
[struct.Pair]
fields = [{ name = "index", type = "i32" }, { name = "value", type = "f32" }]
"#;

/// The lines of [`SCALE`] that `steps` replace.
const LAUNCH: &str = "grid = [\"ceil_div(n, BLOCK)\"]\nblock = [\"BLOCK\"]";

#[test]
fn each_mistake_gets_its_line_and_its_fix() {
    let package = Package::new();
    let mut failures = String::new();
    let rows = include_str!("mistakes.txt").lines();
    for row in rows.filter(|row| !row.is_empty() && !row.starts_with('#')) {
        let [old, new, line, words @ ..] = &row.split(" | ").collect::<Vec<_>>()[..] else {
            panic!("too few columns: {row}");
        };
        let (old, before) = match *old {
            "KEYS" => ("# more keys", ""),
            "TABLES" => ("# more tables", ""),
            "STEP" => (LAUNCH, "steps = [{ grid = 1, block = 1, "),
            "STEPS" => (LAUNCH, "steps = "),
            "ARG" => ("{ name = \"n\", type = \"i32\" }", ""),
            "XLEN" => ("&[f32]\", len = \"n\"", "&[f32]\", "),
            "YLEN" => ("mut [f32]\", len = \"n\"", "mut [f32]\", "),
            old => (old, ""),
        };
        let text = SCALE.replacen(old, &format!("{before}{}", new.replace("\\n", "\n")), 1);
        let error = package.load(text + STRUCTS).err();
        let error = error.map(|it| it.to_string()).unwrap_or_default();
        if !error.contains(&format!("--> tuner.toml:{line}:"))
            || !words.iter().all(|word| error.contains(word))
        {
            failures += &format!("{row}\n{error}\n\n");
        }
    }
    assert!(failures.is_empty(), "{failures}");
}

#[test]
fn a_diagnostic_points_inside_the_string() {
    let text = SCALE.replace("n, BLOCK", "n, BLOK");
    let expected = r#"error: unknown name `BLOK` in the grid of kernel `scale`
 --> tuner.toml:5:22
  |
5 | grid = ["ceil_div(n, BLOK)"]
  |                      ^^^^ did you mean `BLOCK`?"#;
    let package = Package::new();
    assert_eq!(package.error(&text), expected);
    let from_windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert_eq!(package.error(from_windows), expected);
}

#[test]
fn a_later_spec_error_is_shown_at_its_place_with_the_compilers_log() {
    let spec = Package::new().spec(SCALE);
    for (place, line) in [(Place::Source, 2), (Place::Arg(1), 9), (Place::Entry, 1)] {
        let mistake = SpecError::new(place, "it does not compile:\nscale.cu(3): oops", "fix it");
        let shown = spec.diagnostic(&spec.plans[0], &mistake).to_string();
        assert!(
            shown.starts_with("error: kernel `scale`: it does not compile\n"),
            "{shown}"
        );
        assert!(shown.contains(&format!("tuner.toml:{line}:")), "{shown}");
        assert!(
            shown.ends_with("help: fix it\n\nscale.cu(3): oops"),
            "{shown}"
        );
    }
}

#[test]
fn unreadable_and_oversized_specs_name_the_cause() {
    let list = |count| format!("{:?}", (0..count).collect::<Vec<u32>>());
    let shapes = format!("n = {0}, m = {0}, k = {0}", list(1000));
    let params: String = (0..65).map(|index| format!("P{index} = 1\n")).collect();
    let expr = |text: String| scale_with(&format!("shared = \"{text}\"")).into_bytes();
    let package = Package::new();
    for (bytes, words) in [
        (Vec::new(), "no kernel"),
        (
            SCALE.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            "UTF-16",
        ),
        (
            [SCALE.as_bytes(), b"# gr\xf6\xdfe"].concat(),
            "not valid UTF-8",
        ),
        (vec![b'#'; 2 << 20], "limit of 1 MiB"),
        (format!("a = {}", "[".repeat(50_000)).into(), "invalid TOML"),
        (
            format!("{}a = 1", "a.".repeat(50_000)).into(),
            "invalid TOML",
        ),
        (expr("(".repeat(4000)), "nesting"),
        (expr("-".repeat(4000)), "nesting"),
        (expr("1 + ".repeat(4000)), "limit is 4096"),
        (SCALE.replace("n = 4", &shapes).into(), "too many shapes"),
        (
            SCALE.replace("[64, 128]", &list(5000)).into(),
            "too many values",
        ),
        (format!("{SCALE}{params}").into(), "too many parameters"),
    ] {
        let error = package.error(bytes);
        assert!(
            error.contains(words) && error.len() < 2000,
            "{words}: {error}"
        );
    }
}

#[test]
fn npy_files_must_hold_exactly_the_buffers_type() {
    let text = SCALE.replace("\"&[f32]\"", "\"&[f32]\", fill = { file = \"x.npy\" }");
    let package = Package::new();
    for version in 1..=3 {
        package
            .write("x.npy", npy(version, FOUR_FLOATS, 16))
            .spec(&text);
    }
    for (old, new, bytes, words) in [
        ("<f4", ">f4", 16, "big-endian"),
        ("<f4", "<f8", 32, "astype('<f4')"),
        ("False", "True", 16, "Fortran"),
        ("'<f4'", "[('a', '<f4')]", 16, "plain numbers"),
        ("2, 2", "2, 3", 16, "promises 24"),
    ] {
        package.write("x.npy", npy(1, &FOUR_FLOATS.replace(old, new), bytes));
        let error = package.error(&text);
        assert!(error.contains(words), "{error}");
    }
    let whole = npy(2, FOUR_FLOATS, 16);
    for cut in 0..whole.len() {
        assert!(package.write("x.npy", &whole[..cut]).load(&text).is_err());
    }
}

#[test]
fn the_length_of_a_slice_counts_among_a_steps_arguments() {
    let steps = format!("steps = [{{ entry = 'f', args = {:?} }}]", ["x"; 65]);
    let text = SCALE
        .replace("scale.cu", "scale.rs")
        .replace(LAUNCH, &steps);
    let error = Package::new().error(text);
    assert!(error.contains("a slice counts as two"), "{error}");
}

#[test]
fn a_rust_function_cannot_get_one_output_twice() {
    let steps = "steps = [{ entry = 'f', args = ['x', 'x'] },\n{ entry = 'g', args = ['y', 'y'] }]";
    let text = SCALE.replace("scale.cu", "scale.rs").replace(LAUNCH, steps);
    let error = Package::new().error(text);
    assert!(error.contains("passes `y` twice"), "{error}");
    assert!(error.contains("tuner.toml:6:"), "{error}");
}
