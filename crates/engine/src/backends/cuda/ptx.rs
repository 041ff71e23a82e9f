//! What the compiler's output says of a kernel: its parameters and its resources.

use tuner_core::dims::Resources;
use tuner_core::plan::{Arg, Element, ValueType};

/// The PTX from a kernel's parameter list up to its body.
fn heading<'a>(ptx: &'a str, symbol: &str) -> Option<&'a str> {
    let (_, rest) = ptx.split_once(&format!(".entry {symbol}("))?;
    Some(rest.split_once('{')?.0)
}

/// Reads the launch bound from the PTX, and the rest from the assembler's `-v` log, if it ran.
pub fn resources(ptx: &str, log: &str, symbol: &str) -> Resources {
    let own_log = log
        .split_once(&format!("entry function '{symbol}'"))
        .map_or("", |(_, rest)| rest);
    let usage = own_log
        .lines()
        .find_map(|line| Some(line.split_once("Used ")?.1))
        .unwrap_or_default();
    let used = |unit| {
        usage
            .split(", ")
            .find_map(|part| part.trim().strip_suffix(unit)?.parse().ok())
            .unwrap_or(0)
    };
    let bound =
        heading(ptx, symbol).and_then(|heading| heading.split_once(".maxntid")?.1.lines().next());
    let threads = |axes: &str| {
        axes.split(',')
            .filter_map(|axis| axis.trim().parse::<u32>().ok())
            .fold(1, u32::saturating_mul)
    };
    Resources {
        registers: used(" registers"),
        static_shared: used(" bytes smem"),
        max_threads: bound.map_or(0, threads),
    }
}

/// A parameter's size, and whether it is a float where the PTX says.
fn parameter(declaration: &str) -> Option<(usize, Option<bool>)> {
    let (class, bits) = declaration.split_whitespace().find_map(|word| {
        let (class, bits) = word.strip_prefix('.')?.split_at_checked(1)?;
        Some((class, bits.parse::<usize>().ok()?))
    })?;
    let count = declaration
        .split_once('[')
        .and_then(|(_, rest)| rest.split_once(']')?.0.parse().ok());
    Some((
        bits / 8 * count.unwrap_or(1),
        (class != "b").then_some(class == "f"),
    ))
}

/// How `args` differ from the kernel's parameters, if they do.
pub fn mismatch(ptx: &str, symbol: &str, args: &[Arg]) -> Option<String> {
    let Some((list, _)) = heading(ptx, symbol).and_then(|heading| heading.split_once(')')) else {
        return Some(format!("`{symbol}` is not a `__global__` function"));
    };
    let parameters: Vec<_> = list.split(',').filter_map(parameter).collect();
    if parameters.len() != args.len() {
        return Some(format!(
            "the kernel takes {} arguments, and `args` lists {}",
            parameters.len(),
            args.len()
        ));
    }
    args.iter().zip(parameters).find_map(|(arg, (size, is_float))| {
        let ty = arg.value_type();
        let declared_size = ty.size();
        let declared_float = matches!(ty, ValueType::Scalar(Element::F32 | Element::F64));
        let name = &arg.name;
        if size != declared_size {
            Some(format!("argument `{name}` has {declared_size} bytes in `args`, and {size} in the kernel"))
        } else if is_float == Some(!declared_float) {
            let (here, there) = if declared_float { ("a", "no") } else { ("no", "a") };
            Some(format!("argument `{name}` is {here} float in `args`, and {there} float in the kernel"))
        } else {
            None
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const PTX: &str = ".visible .entry other()\n{\n}\n.visible .entry k(\n\t.param .u64 .ptr .align 1 k_param_0,\n\t\
        .param .f32 k_param_1,\n\t.param .align 8 .b8 k_param_2[16]\n)\n.maxntid 32, 8, 1\n{\n}";

    #[test]
    fn resources_are_those_of_the_named_kernel() {
        let log = "Compiling entry function 'other' for 'sm_90'\nptxas info    : Used 4 registers\n\
            Compiling entry function 'k' for 'sm_90'\nptxas info    : Used 167 registers, used 1 barriers, 400 bytes smem\n";
        assert_eq!(
            resources(PTX, log, "k"),
            Resources {
                registers: 167,
                static_shared: 400,
                max_threads: 256
            }
        );
        assert_eq!(
            resources(PTX, log, "other"),
            Resources {
                registers: 4,
                static_shared: 0,
                max_threads: 0
            }
        );
    }

    #[test]
    fn parameters_have_sizes_and_classes() {
        let list = heading(PTX, "k").unwrap().split_once(')').unwrap().0;
        let parameters: Vec<_> = list.split(',').filter_map(parameter).collect();
        assert_eq!(parameters, [(8, Some(false)), (4, Some(true)), (16, None)]);
    }
}
