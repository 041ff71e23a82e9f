//! C types in Rust's spelling.

use super::signatures::{Declaration, Found};

/// Each type's C spellings, with no `signed` and with `int` only where it stands alone.
const SCALARS: [(&str, &str); 15] = [
    ("bool", "bool"),
    ("f32", "float"),
    ("f64", "double"),
    ("f16", "half,__half"),
    ("bf16", "__nv_bfloat16,nv_bfloat16"),
    ("i8", "char,int8_t"),
    ("u8", "unsigned char,uint8_t"),
    ("i16", "short,int16_t"),
    ("u16", "unsigned short,uint16_t,ushort"),
    ("i32", "int,int32_t"),
    ("u32", "unsigned,uint32_t,uint"),
    ("i64", "long,long long,int64_t"),
    ("u64", "unsigned long,unsigned long long,uint64_t"),
    ("usize", "size_t,uintptr_t"),
    ("isize", "ptrdiff_t,ssize_t,intptr_t"),
];

const IGNORED_TOKENS: &str =
    "const volatile signed struct __restrict__ __restrict restrict __grid_constant__ std cuda :: *";

/// The Rust name of a C scalar type.
pub fn scalar(name: &str) -> Option<&'static str> {
    let is_it = |(_, spellings): &&(_, &str)| spellings.split(',').any(|spelling| spelling == name);
    SCALARS.iter().find(is_it).map(|(rust, _)| *rust)
}

/// What a declaration holds or points to.
pub struct Type {
    /// The C name, with aliases resolved and qualifiers gone.
    pub name: String,
    /// How many `*` it has.
    pub pointers: usize,
    /// Whether what it points to is `const`.
    pub is_const: bool,
}

impl Type {
    pub fn of(declaration: &Declaration, found: &Found) -> Self {
        let mut tokens = declaration.ty.clone();
        // Bounded, because `typedef struct A A` names itself.
        for _ in 0..4 {
            let resolve = |token: String| found.aliases.get(&token).cloned().unwrap_or(vec![token]);
            tokens = tokens.into_iter().flat_map(resolve).take(64).collect();
        }
        let mut words: Vec<_> = tokens.iter().map(String::as_str).collect();
        let mut pointee = words.iter().take_while(|&&word| word != "*");
        let is_const = pointee.any(|&word| word == "const");
        let pointers = words.iter().filter(|&&word| word == "*").count();
        words.retain(|word| IGNORED_TOKENS.split(' ').all(|ignored| ignored != *word));
        if words.len() > 1 {
            words.retain(|&word| word != "int");
        }
        Self {
            name: words.join(" "),
            pointers,
            is_const,
        }
    }

    /// The scalar and the count of a vector type such as `float4`.
    pub fn vector(&self) -> Option<(&'static str, u32)> {
        let name = self.name.strip_suffix(['2', '3', '4'])?;
        let count = self.name[name.len()..].parse().ok()?;
        Some((scalar(name)?, count))
    }
}
