//! What the compiler's output says of a kernel: its parameters and its resources.

use tuner_core::dims::Resources;
use tuner_core::plan::{Arg, Element, ValueType};

/// The PTX from a kernel's parameter list up to its body.
fn heading<'a>(ptx: &'a str, symbol: &str) -> Option<&'a str> {
    let start = format!(".entry {symbol}");
    ptx.match_indices(&start).find_map(|(at, _)| {
        let rest = ptx[at + start.len()..].trim_start().strip_prefix('(')?;
        let (heading, _) = rest.split_once('{')?;
        // A declaration ends before any body, perhaps after a launch bound. So does a `.pragma`.
        let is_end = |line: &str| line.contains(';') && !line.contains(".pragma");
        (!heading.lines().any(is_end)).then_some(heading)
    })
}

/// `ptx` without the comments at the ends of its lines.
pub fn without_comments(ptx: &str) -> String {
    let code = ptx.lines().filter_map(|line| line.split("//").next());
    Vec::from_iter(code).join("\n")
}

/// The target that `ptx` states, such as `compute_90a`. `None` if it is no PTX.
pub fn target(ptx: &str) -> Option<String> {
    let mut words = ptx
        .split([' ', '\t', '\n', ','])
        .filter(|it| !it.is_empty());
    words.find(|&word| word == ".target")?;
    let name = format!("compute_{}", words.next()?.strip_prefix("sm_")?);
    tuner_core::target::capability(&name).map(|_| name)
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
    let bound = heading(ptx, symbol).and_then(|heading| {
        let (_, rest) = (heading.split_once(".maxntid")).or(heading.split_once(".reqntid"))?;
        rest.lines().next()
    });
    let threads = |axes: &str| {
        axes.split(',')
            .filter_map(|axis| axis.trim().parse::<u32>().ok())
            .fold(1, u32::saturating_mul)
    };
    Resources {
        registers: used(" registers"),
        static_shared: used(" bytes smem"),
        max_threads: bound.map_or(0, threads),
        dynamic_shared: None,
    }
}

/// A parameter's size, and whether it is a float where the compiler says.
pub type Parameter = (usize, Option<bool>);

fn parameter(declaration: &str) -> Option<Parameter> {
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

/// The parameters of the kernel `symbol`, if there is one.
pub fn parameters(ptx: &str, symbol: &str) -> Option<Vec<Parameter>> {
    let (list, _) = heading(ptx, symbol)?.split_once(')')?;
    Some(list.split(',').filter_map(parameter).collect())
}

/// How `args` differ from the kernel's parameters, if they do.
pub fn mismatch(ptx: &str, symbol: &str, args: &[Arg]) -> Option<String> {
    match parameters(ptx, symbol) {
        Some(parameters) => compare(&parameters, args),
        None => Some(format!("`{symbol}` is not a `__global__` function")),
    }
}

/// How `args` differ from `parameters`, if they do.
pub fn compare(parameters: &[Parameter], args: &[Arg]) -> Option<String> {
    if parameters.len() != args.len() {
        return Some(format!(
            "the kernel takes {} arguments, and `args` lists {}",
            parameters.len(),
            args.len()
        ));
    }
    args.iter().zip(parameters).find_map(|(arg, &(size, is_float))| {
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

    const PTX: &str = ".entry k\n(\n)\n.maxntid 1\n;\n.visible .entry other()\n{\n}\n.visible .entry k(\n\t.param .u64 .ptr .align 1 k_param_0,\n\t\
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
                max_threads: 256,
                dynamic_shared: None
            }
        );
        assert_eq!(
            resources(PTX, log, "other"),
            Resources {
                registers: 4,
                static_shared: 0,
                max_threads: 0,
                dynamic_shared: None
            }
        );
    }

    #[test]
    fn parameters_have_sizes_and_classes() {
        let parameters = parameters(PTX, "k").unwrap();
        assert_eq!(parameters, [(8, Some(false)), (4, Some(true)), (16, None)]);
    }
}
