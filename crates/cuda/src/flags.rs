//! A project's nvcc flags, made fit for compiling one kernel with either compiler.

/// Options whose value may be the next word.
const VALUED: &str = "-std --std -D --define-macro -U --undefine-macro -include --pre-include \
    -Xptxas --ptxas-options -maxrregcount --maxrregcount -fmad --fmad -ftz --ftz -prec-div --prec-div \
    -prec-sqrt --prec-sqrt -diag-suppress --diag-suppress -Xcudafe -Werror --Werror \
    -Xcompiler --compiler-options -ccbin --compiler-bindir -default-stream --default-stream \
    -arch --gpu-architecture -code --gpu-code -gencode --generate-code -o --output-file -x --x \
    -t --threads -O --optimize -cudart --cudart -rdc --relocatable-device-code -Xfatbin -Xlinker";

/// Options that choose the target, which is the tuner's choice.
const TARGETS: &str = "-arch --gpu-architecture -code --gpu-code -gencode --generate-code";

/// Options that choose the output or debug code, which are its choices too.
const OVERRULED: &str = "-o --output-file -x --x -t --threads -c --compile -ptx --ptx -cubin --cubin \
    -fatbin --fatbin -lib --lib -shared --shared -G --device-debug -g --debug -O --optimize -O0 -O1 -O2 \
    -O3 -v --verbose -cudart --cudart -rdc --relocatable-device-code -Xfatbin -Xlinker -fPIC";

/// Options about host code, which NVRTC has no use for and refuses.
const FOR_THE_HOST: &str = "-Xcompiler --compiler-options -ccbin --compiler-bindir -default-stream \
    --default-stream -expt-relaxed-constexpr --expt-relaxed-constexpr -expt-extended-lambda \
    --expt-extended-lambda -extended-lambda --extended-lambda -allow-unsupported-compiler \
    --allow-unsupported-compiler -Wno-deprecated-gpu-targets --Wno-deprecated-gpu-targets";

/// Options that only the assembler heeds.
const FOR_THE_ASSEMBLER: &str = "-Xptxas --ptxas-options -maxrregcount --maxrregcount";

/// Options that only the compiler before it heeds.
const BEFORE_THE_ASSEMBLER: &str = "-std --std --define-macro --undefine-macro -include --pre-include \
    -use_fast_math --use_fast_math -ftz --ftz -prec-div --prec-div -prec-sqrt --prec-sqrt -Xcudafe \
    -diag-suppress --diag-suppress";

fn is_among(options: &str, flag: &str) -> bool {
    let name = flag.split_once('=').map_or(flag, |(name, _)| name);
    options.split(' ').any(|option| option == name)
}

/// The flags for nvcc, each option and its value in one word.
pub fn for_nvcc(flags: &[impl AsRef<str>]) -> Vec<String> {
    let is_valued = |name: &str| !name.contains('=') && is_among(VALUED, name);
    let mut words = flags.iter().map(|flag| flag.as_ref().trim());
    let mut joined = Vec::new();
    while let Some(word) = words.next() {
        let pair = match word.split_once(' ') {
            Some((name, value)) if is_valued(name) => Some((name, value.trim())),
            None if is_valued(word) => words.next().map(|value| (word, value)),
            _ => None,
        };
        joined.push(match pair {
            Some((name @ ("-D" | "-U"), value)) => format!("{name}{value}"),
            Some((name, value)) => format!("{name}={value}"),
            None => word.to_owned(),
        });
    }
    joined
        .retain(|flag| !flag.is_empty() && !is_among(TARGETS, flag) && !is_among(OVERRULED, flag));
    joined
}

/// `words` without the options that choose the target, and their values.
pub fn without_targets<'a>(words: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    let (mut words, mut kept) = (words.into_iter(), Vec::new());
    while let Some(word) = words.next() {
        if !is_among(TARGETS, word) {
            kept.push(word);
        } else if !word.contains('=') {
            words.next();
        }
    }
    kept
}

/// The flags for NVRTC. One that it does not know is kept, so that nvcc gets the file.
pub fn for_nvrtc(flags: &[impl AsRef<str>]) -> Vec<String> {
    let mut flags = for_nvcc(flags);
    flags.retain(|flag| !is_among(FOR_THE_HOST, flag));
    flags
}

/// Those of NVRTC's flags that can change how it parses a header.
pub fn for_parsing(flags: &[impl AsRef<str>]) -> Vec<String> {
    let mut flags = for_nvrtc(flags);
    flags.retain(|flag| !is_among(FOR_THE_ASSEMBLER, flag));
    flags
}

/// The options with which ptxas assembles as NVRTC does, unless a flag's effect on that is unknown.
pub fn for_assembler(flags: &[impl AsRef<str>]) -> Option<Vec<String>> {
    let mut options = Vec::new();
    for flag in for_nvrtc(flags) {
        match flag.split_once('=') {
            Some(("-Xptxas" | "--ptxas-options", all)) => {
                options.extend(all.split([',', ' ']).map(String::from));
            }
            _ if is_among(FOR_THE_ASSEMBLER, &flag) => options.push(flag),
            _ if is_among(BEFORE_THE_ASSEMBLER, &flag) => {}
            _ if flag.starts_with("-D") || flag.starts_with("-U") => {}
            _ => return None,
        }
    }
    Some(options)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_projects_flags_suit_both_compilers() {
        let flags = "-std|c++17|-O3|-gencode|arch=compute_80,code=sm_80|-arch=sm_70|-G|-D|A=1|-UB|\
            -Xcompiler|-O2|--expt-relaxed-constexpr|-Xptxas -O2|--use_fast_math|-DC=a b";
        let flags: Vec<_> = flags.split('|').collect();
        assert_eq!(
            for_nvcc(&flags).join("|"),
            "-std=c++17|-DA=1|-UB|-Xcompiler=-O2|--expt-relaxed-constexpr|-Xptxas=-O2|--use_fast_math|-DC=a b"
        );
        assert_eq!(
            for_nvrtc(&flags).join("|"),
            "-std=c++17|-DA=1|-UB|-Xptxas=-O2|--use_fast_math|-DC=a b"
        );
        assert_eq!(for_assembler(&flags).unwrap(), ["-O2"]);
        assert_eq!(for_assembler(&["--fmad=false"]), None);
    }
}
