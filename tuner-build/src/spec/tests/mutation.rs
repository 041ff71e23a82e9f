use super::{FULL, Package, SCALE};

const FRAGMENTS: &str = "\" ' [ ] { } ( ) < > , . = - 0 9223372036854775807 1e999 nan \n \r \t \\ # \
                         / * ? : é 字 \u{301} \u{feff} \"\" [] {} {T} true i sm n KIND TILE /* \"\"\"";

/// `text` with a few pieces cut, copied or put in.
fn mutate(text: &str, state: &mut u64) -> String {
    let mut below = |bound: usize| {
        *state = state.wrapping_mul(6364136223846793005).wrapping_add(1);
        (*state >> 33) as usize % bound
    };
    let fragments: Vec<&str> = FRAGMENTS.split(' ').collect();
    // Whole words are changed, so that most results are still TOML.
    let mut pieces: Vec<&str> = text.split_inclusive([' ', '"', '\n', ',']).collect();
    for _ in 0..=below(2) {
        let at = below(pieces.len());
        match below(4) {
            0 => drop(pieces.remove(at)),
            1 => pieces[at] = pieces[below(pieces.len())],
            _ => pieces.insert(at, fragments[below(fragments.len())]),
        }
    }
    pieces.concat()
}

#[test]
fn a_damaged_spec_is_read_or_refused_at_a_line() {
    let (package, mut state) = (Package::new(), 1);
    let (mut read, mut refused) = (0, 0);
    for original in [SCALE, FULL].repeat(750) {
        let text = mutate(original, &mut state);
        match package.load(&text) {
            Ok(_) => read += 1,
            Err(error) => {
                let error = error.to_string();
                assert!(error.contains("--> tuner.toml:"), "{text}\n{error}");
                refused += 1;
            }
        }
    }
    assert!(read > 30 && refused > 30, "{read} read, {refused} refused");
}

#[test]
fn any_text_will_do_as_a_source() {
    let source = "#include \"a.h\" /* é */\n#if X // \"\n#define KIND '\\''\n#endif\n#include M\n";
    let (package, mut state) = (Package::new(), 2);
    for _ in 0..300 {
        let text = mutate(source, &mut state);
        let plan = package.write("scale.cu", &text).plan(SCALE);
        assert_eq!(
            plan.kernel().code.files["scale.cu"].lines().count(),
            text.lines().count()
        );
    }
}
