//! `entry` and `reference`: a symbol or a template expression.

use tuner_core::expr::Var;
use tuner_core::plan::Piece;
use tuner_core::source_text::{is_word_char, leading_word};

use super::expression::variable;
use super::node::Node;
use super::problem::{Limit, Parsed, Problem};
use super::space::{SpaceTable, Uses};

const MAX_BYTES: Limit = Limit(4096, "bytes in an entry");

/// Splits an entry at the parameters and `let`s that it names.
pub(super) fn read(node: &Node, space: &SpaceTable) -> Parsed<Vec<Piece>> {
    let text = node.text()?;
    MAX_BYTES.check(&node.span, text.len())?;
    // It is pasted into generated C++, where it must stay one expression.
    let is_plain = |c| is_word_char(c) || " :<>,*&+-/%().[]!=?|^~".contains(c);
    let starts_well = |c: char| c.is_ascii_alphabetic() || c == '_' || c == ':';
    if !text.trim_start().starts_with(starts_well)
        || !text.trim_end().ends_with(|c| is_word_char(c) || c == '>')
        || !text.chars().all(is_plain)
        || text.contains("//")
        || text.contains("/*")
    {
        return Err(node.problem(
            format!("`{}` is not the name of a function", node.key),
            "write a symbol or a template expression, such as \"ns::gemm<float, BM, BN>\"",
        ));
    }

    let (mut pieces, mut at) = (Vec::new(), text.len() - text.trim_start().len());
    let text = text.trim_end();
    while at < text.len() {
        let end = at + leading_word(&text[at..]).len().max(1);
        let (before, word) = (&text[..at], &text[at..end]);
        let span = node.span_of(at..end);
        let var = space.names().find(|it| it.0 == word).map(|it| it.1);
        let is_member = before.trim_end().ends_with("::");
        let is_argument = before.contains('<') && !text[end..].trim_start().starts_with("::");
        let piece = match var.filter(|_| !is_member) {
            Some(Var::Param(index)) => Piece::Param(index),
            Some(Var::Let(_) | Var::Shape(_) | Var::Sm | Var::SmCount | Var::MaxShared)
                if is_argument =>
            {
                Piece::Value(variable(word, space.resolve(word, &span, Uses::Params)?))
            }
            _ => Piece::Text(word.to_owned()),
        };
        match (pieces.last_mut(), piece) {
            (Some(Piece::Text(last)), Piece::Text(more)) => *last += &more,
            (_, piece) => pieces.push(piece),
        }
        at = end;
    }
    if text.contains('<') != text.contains('>') {
        let end = node.span_of(text.len() - 1..text.len());
        let message = format!("the angle brackets of `{}` do not match", node.key);
        let help = "write it as in \"gemm<float, BM>\"";
        return Err(Problem::new(&end, message, help));
    }
    Ok(pieces)
}
