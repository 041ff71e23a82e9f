//! C types in Rust's spelling.

use super::signatures::{Declaration, Found};
use super::tokens::Text;

/// Each type's C spellings, with no `signed` and with `int` only where it stands alone.
const SCALARS: [(&str, &str); 17] = [
    ("bool", "bool"),
    ("f32", "float"),
    ("f64", "double"),
    ("f16", "half,__half"),
    ("bf16", "__nv_bfloat16,nv_bfloat16"),
    ("f8e4m3", "__nv_fp8_e4m3"),
    ("f8e5m2", "__nv_fp8_e5m2"),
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

const IGNORED_TOKENS: &str = "const constexpr static inline volatile signed struct __restrict__ __restrict \
    restrict __grid_constant__ __constant__ __device__ std cuda :: * &";

/// The Rust name of a C scalar type.
pub fn scalar(name: &str) -> Option<&'static str> {
    let is_it = |(_, spellings): &&(_, &str)| spellings.split(',').any(|spelling| spelling == name);
    SCALARS.iter().find(is_it).map(|(rust, _)| *rust)
}

/// Whether the Rust name `scalar` is that of an integer.
pub fn is_integer(scalar: &str) -> bool {
    scalar.starts_with(['i', 'u'])
}

/// The size of the type with the Rust name `scalar`.
pub fn bytes(scalar: &str) -> i64 {
    let bits = scalar.split(char::is_alphabetic).find(|it| !it.is_empty());
    match bits.and_then(|bits| bits.parse::<i64>().ok()) {
        Some(bits) => bits / 8,
        None if scalar == "bool" => 1,
        None => 8,
    }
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
        let mut this = Self::named(declaration.ty, found);
        if let Some(stars) = declaration.stars {
            let of_first = declaration.ty.iter().filter(|it| **it == "*").count();
            this.pointers = (this.pointers + stars).saturating_sub(of_first);
        }
        this
    }

    pub fn named(tokens: Text, found: &Found) -> Self {
        let mut words = tokens.to_vec();
        // Bounded, because `typedef struct A A` names itself.
        for _ in 0..4 {
            let resolve = |word| found.aliases.get(word).map_or(vec![word], |it| it.to_vec());
            words = words.into_iter().flat_map(resolve).take(64).collect();
        }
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

    /// The scalar and the count of a scalar type, or of a vector type such as `float4`.
    pub fn elements(&self) -> Option<(&'static str, i64)> {
        let (name, count) = match &*self.name {
            name if scalar(name).is_some() => (name, 1),
            "cuComplex" | "cuFloatComplex" | "cufftComplex" => ("float", 2),
            "cuDoubleComplex" | "cufftDoubleComplex" => ("double", 2),
            name => {
                let element = name.strip_suffix(['2', '3', '4'])?;
                (element, name[element.len()..].parse().ok()?)
            }
        };
        Some((scalar(name)?, count))
    }

    /// Whether it points to what cannot be written.
    pub fn is_read_only(&self) -> bool {
        self.pointers > 0 && self.is_const
    }

    /// Whether it is one `float` or `double`.
    pub fn is_float(&self) -> bool {
        self.pointers == 0 && ["float", "double"].contains(&&*self.name)
    }

    /// Whether it is one integer or `bool`.
    pub fn is_integer(&self) -> bool {
        self.pointers == 0 && scalar(&self.name).is_some_and(|it| is_integer(it) || it == "bool")
    }
}
