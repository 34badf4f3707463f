//! Bounds on what a chat template may be and do, since it comes with a downloaded model.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::io::{self, Write};

use minijinja::machinery::{Token, tokenize};
use minijinja::value::{Value, ValueKind};
use minijinja::{Error, ErrorKind};

/// Instructions for one rendering. Real templates take a few hundred for each message.
pub const FUEL: u64 = 20_000_000;
const SOURCE_BYTES: usize = 1 << 20;
const OUTPUT_BYTES: usize = 64 << 20;
const ALLOCATED_BYTES: usize = 1 << 30;
const LARGE_BLOCK_BYTES: usize = 4096;
/// The parser bounds how deep blocks and brackets nest, but recurses freely on chains of operators
/// and of `elif`.
const CHAIN_LENGTH: usize = 1000;
/// For a value that is written as text. A row nests 64 levels at most.
const VALUE_DEPTH: usize = 128;
const VALUE_ITEMS: usize = 10_000_000;

pub fn refusal(message: &str) -> Error {
    Error::new(ErrorKind::InvalidOperation, message.to_owned())
}

pub fn check_source(source: &str) -> Result<(), Error> {
    if source.len() > SOURCE_BYTES {
        return Err(refusal("it is larger than the limit of 1 MiB"));
    }
    let (mut in_tag, mut branches) = (0, 0);
    let tokens = tokenize(source, false, Default::default(), Default::default());
    // The parser reports what does not lex.
    for (token, _) in tokens.map_while(Result::ok) {
        match token {
            Token::BlockStart | Token::VariableStart => in_tag = 0,
            Token::Ident("elif") => branches += 1,
            _ => in_tag += 1,
        }
        if in_tag.max(branches) > CHAIN_LENGTH {
            return Err(refusal(
                "it passes the limit of 1,000 terms in a tag, or of 1,000 `elif` in all",
            ));
        }
    }
    Ok(())
}

/// A loop can nest a value without end, and a namespace can hold itself.
pub fn check_value(value: &Value) -> Result<(), Error> {
    fn fits(value: &Value, depth: usize, items: &mut usize) -> bool {
        *items += 1;
        let kind = value.kind();
        if !matches!(kind, ValueKind::Seq | ValueKind::Map) {
            return *items <= VALUE_ITEMS;
        }
        let mut inner = value.try_iter().into_iter().flatten();
        depth < VALUE_DEPTH
            && *items <= VALUE_ITEMS
            && inner.all(|item| match kind {
                ValueKind::Map => {
                    fits(&value.get_item(&item).unwrap_or_default(), depth + 1, items)
                }
                _ => fits(&item, depth + 1, items),
            })
    }
    if fits(value, 0, &mut 0) {
        return Ok(());
    }
    Err(refusal(
        "it writes a value that passes the limit of 128 levels of nesting, or of 10,000,000 items",
    ))
}

/// A rendering's text.
#[derive(Default)]
pub struct Output(pub Vec<u8>);

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > OUTPUT_BYTES {
            return Err(io::Error::other("its text passes the limit of 64 MiB"));
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

thread_local! {
    static BYTES_LEFT: Cell<Option<usize>> = const { Cell::new(None) };
}

/// While one lives, its thread's allocations are counted. Fuel cannot bound them: forty
/// instructions double a string to a terabyte.
pub struct MemoryBudget;

impl MemoryBudget {
    pub fn start() -> Self {
        BYTES_LEFT.set(Some(ALLOCATED_BYTES));
        Self
    }
}

impl Drop for MemoryBudget {
    fn drop(&mut self) {
        BYTES_LEFT.set(None);
    }
}

unsafe extern "C" {
    safe fn _exit(status: i32) -> !;
}

/// An allocator can neither fail softly nor unwind, so this ends the process as for bad input.
fn spend(bytes: usize) {
    let Some(left) = BYTES_LEFT.get() else {
        return;
    };
    BYTES_LEFT.set(left.checked_sub(bytes));
    if bytes > left {
        eprintln!("error: the chat template allocates more than the limit of 1 GiB for one row");
        _exit(2);
    }
}

/// Large blocks stay on the bill, which bounds the time that is spent on copying them.
fn refund(bytes: usize) {
    if bytes < LARGE_BLOCK_BYTES {
        BYTES_LEFT.set(BYTES_LEFT.get().map(|left| left + bytes));
    }
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: each call goes on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        spend(layout.size());
        unsafe { System.alloc(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        spend(size.saturating_sub(layout.size()));
        unsafe { System.realloc(block, layout, size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        refund(layout.size());
        unsafe { System.dealloc(block, layout) }
    }
}
