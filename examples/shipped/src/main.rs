//! Lists the winners that came in tuned/ and, where there is a GPU, runs and checks them.

tuner_runtime::include_tuned!();

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const SHAPES: [softmax::Shape; 2] = [
    softmax::Shape {
        rows: 32768,
        cols: 128,
    },
    softmax::Shape {
        rows: 2048,
        cols: 4096,
    },
];

fn main() -> Result {
    for winner in softmax::WINNERS {
        let softmax::Shape { rows, cols } = winner.shape;
        let gain = winner.default_time_us / winner.time_us;
        let (device, config) = (winner.device, winner.config);
        println!("{device}, {rows} × {cols}: {config}, {gain:.2}× as fast as the default");
    }
    let context = match tuner_runtime::cuda_context(0) {
        Ok(context) => context,
        Err(why) => {
            println!("GPU: skipped. {why}");
            return Ok(());
        }
    };
    let kernel = softmax::Kernel::load(&context)?;
    let stream = context.default_stream();
    for shape in SHAPES {
        let softmax::Shape { rows, cols } = shape;
        let host_input: Vec<f32> = (0..rows * cols).map(|i| (i % 61) as f32 / 16.0).collect();
        let input = stream.clone_htod(&host_input)?;
        let mut out = stream.alloc_zeros::<f32>(host_input.len())?;
        // SAFETY: tuner.toml describes the kernel, and the launcher checks the lengths.
        unsafe { kernel.launch(&stream, shape, &mut out, &input) }?;
        check(cols, &stream.clone_dtoh(&out)?, &host_input)?;
        let choice = kernel.choice(shape)?;
        println!("ran {rows} × {cols} with {choice}: it matches the CPU");
    }
    Ok(())
}

fn check(cols: usize, out: &[f32], input: &[f32]) -> Result {
    for (row, (out, input)) in out.chunks(cols).zip(input.chunks(cols)).enumerate() {
        let sum: f32 = input.iter().map(|x| x.exp()).sum();
        let is_close = |(got, x): (&f32, &f32)| (got * sum / x.exp() - 1.0).abs() < 1e-3;
        if !out.iter().zip(input).all(is_close) {
            return Err(format!("row {row} of the softmax is wrong").into());
        }
    }
    Ok(())
}
