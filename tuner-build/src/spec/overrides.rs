//! `override = true`: a parameter in place of the source's own `#define` or `constexpr`.
//!
//! Only the plan's copy of a file changes. Its definition gets the parameter's macro as its value,
//! and its lines stay where they are.

use std::ops::Range;

use tuner_core::plan::{Code, Param};
use tuner_core::source_text::{blank_comments, directives, has_word, is_word_char, leading_word};

use super::declarations::quoted_length;

/// Has every definition of `param` in `code` take its value from the macro. Returns whether there is one.
pub(super) fn apply(code: &mut Code, param: &Param) -> bool {
    let mut has_found = false;
    for text in code
        .files
        .values_mut()
        .filter(|it| has_word(it, &param.name))
    {
        let plain = blank_comments(text);
        let mut values = [macros(&plain, &param.name), constants(&plain, &param.name)].concat();
        values.sort_by_key(|value| std::cmp::Reverse(value.start));
        // A value that holds another definition replaces that too.
        let all = values.clone();
        values.retain(|own| {
            !all.iter()
                .any(|it| it.start < own.start && own.start < it.end)
        });
        for value in values {
            let old = &text[value.clone()];
            let lines = old
                .split_inclusive('\n')
                .filter(|line| line.ends_with('\n'));
            // In a macro, a line must still go on.
            let ends = lines.map(|line| if line.ends_with("\\\n") { "\\\n" } else { "\n" });
            let new = format!(" {} {}", param.macro_name(), String::from_iter(ends));
            text.replace_range(value, &new);
            has_found = true;
        }
    }
    has_found
}

/// Where the values of `#define name` stand in `code`, which has no comments.
fn macros(code: &str, name: &str) -> Vec<Range<usize>> {
    let value = |(at, word, rest): (usize, &str, &str)| {
        let is_plain =
            word == "define" && leading_word(rest) == name && !rest[name.len()..].starts_with('(');
        let after = at + code[at..].find("define")? + "define".len();
        let start = after + code[after..].find(name).filter(|_| is_plain)? + name.len();
        let mut ends = code[start..].match_indices('\n').map(|(at, _)| start + at);
        let end = ends
            .find(|&end| !code[..end].ends_with('\\'))
            .unwrap_or(code.len());
        // A comment that follows stays, since it may go on for more lines.
        Some(start..start + code[start..end].trim_end().len())
    };
    directives(code)
        .filter(|it| it.1 == "define")
        .filter_map(value)
        .collect()
}

/// Where the values of `constexpr T name` and `const T name` stand in `code`, which has no comments.
fn constants(code: &str, name: &str) -> Vec<Range<usize>> {
    let value = |(at, _): (usize, &str)| {
        let (before, after) = (&code[..at], code[at + name.len()..].trim_start());
        let statement = before.rsplit([';', '{', '}']).next()?;
        let is_constant = has_word(statement, "constexpr") || has_word(statement, "const");
        // A parameter of a function or a template has a default, and no definition.
        let count = |c| statement.matches(c).count();
        let is_nested =
            count('(') > count(')') || has_word(statement, "template") && count('<') > count('>');
        let follows_type = before
            .trim_end()
            .ends_with(|c| is_word_char(c) || c == ',' || c == '>');
        let has_value = after.starts_with(['=', '{']) && !after.starts_with("==");
        if !is_constant
            || is_nested
            || !follows_type
            || before.ends_with(is_word_char)
            || !has_value
            || is_quoted(code, at)
        {
            return None;
        }
        let start = code.len() - after.len() + 1;
        Some(start..start + value_length(&code[start..])?)
    };
    code.match_indices(name).filter_map(value).collect()
}

/// Whether the byte `at` of `code` is inside a literal.
fn is_quoted(code: &str, at: usize) -> bool {
    let mut done = code[..at].rfind('\n').unwrap_or(0);
    while let Some(gap) = code.get(done..at).and_then(|it| it.find(['"', '\''])) {
        let literal = &code[done + gap..];
        done += gap + quoted_length(literal, literal.as_bytes()[0].into());
    }
    done > at
}

/// How long the initialiser is that `text` starts with.
fn value_length(text: &str) -> Option<usize> {
    let mut depth = 0;
    for (at, c) in text.char_indices() {
        match c {
            '(' | '[' | '{' => depth += 1,
            ')' | ']' | '}' if depth > 0 => depth -= 1,
            ';' | '}' if depth == 0 => return Some(at),
            // Another constant may follow, unless the comma is between a template's arguments.
            ',' if depth == 0 => {
                let next = text[at + 1..].trim_start();
                let rest = next[leading_word(next).len()..].trim_start();
                if rest.starts_with('=') && !rest.starts_with("==") {
                    return Some(at);
                }
            }
            _ => {}
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use tuner_core::expr::Expr;
    use tuner_core::plan::Values;

    use super::*;

    fn overridden(text: &str) -> Option<String> {
        let mut code = Code {
            files: [("k.cu".into(), text.into())].into(),
            ..Code::default()
        };
        let param = Param {
            name: "N".into(),
            values: Values::Ints(vec![1]),
            default: Expr::constant(1),
            define: true,
            overrides: true,
        };
        let words =
            |text: &str| Vec::from_iter(text.split(' ').filter(|it| !it.is_empty())).join(" ");
        apply(&mut code, &param).then(|| words(&code.files["k.cu"]))
    }

    #[test]
    fn a_definition_takes_its_value_from_the_macro_and_keeps_its_lines() {
        for (text, wanted) in [
            (
                "#define N 4 // wide\nint a;",
                "#define N TUNER_N // wide\nint a;",
            ),
            ("# define N (1 + \\\n 2)\nN", "# define N TUNER_N \\\n\nN"),
            (
                "static constexpr int N = f<1, 2>();",
                "static constexpr int N = TUNER_N ;",
            ),
            (
                "constexpr int M = 2, N = M *\n2, K = N;",
                "constexpr int M = 2, N = TUNER_N \n, K = N;",
            ),
            ("const unsigned N{8};", "const unsigned N{ TUNER_N };"),
        ] {
            assert_eq!(overridden(text).as_deref(), Some(wanted));
        }
    }

    #[test]
    fn other_uses_of_the_name_are_no_definition() {
        for text in [
            "#define N(x) x",
            "#define NN 4\n// #define N 4",
            "int N = 4;",
            "void f(const int N = 4);",
            "template <const int N = 4> void f();",
            "constexpr bool b = N == 4;",
            "constexpr int MIN = 4;",
            "if constexpr (a) x.N = 3;",
            "char c = '\"', text[] = \"const int N = 4;\";",
        ] {
            assert_eq!(overridden(text), None, "{text}");
        }
    }
}
