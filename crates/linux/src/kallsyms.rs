//! Names for a kernel's addresses, from a list in the form of `/proc/kallsyms`.

use std::fs;

/// The list has no sizes. An address further than this from a function's start is not in it.
const MAX_FUNCTION_BYTES: u64 = 64 << 10;

struct Symbol {
    address: u64,
    is_code: bool,
    /// Where its name, and maybe a module's, is in the text.
    rest: std::ops::Range<usize>,
}

#[derive(Default)]
pub struct Kallsyms {
    text: String,
    symbols: Vec<Symbol>,
    /// To add to a recorded address, if the list is from another boot.
    shift: u64,
}

impl Kallsyms {
    pub fn running() -> Self {
        Self::parse(fs::read_to_string("/proc/kallsyms").unwrap_or_default(), None)
    }

    /// The function that an address is in, with any suffix that the compiler gave it.
    pub fn function(&self, address: u64) -> Option<&str> {
        let found = self.nearest(address);
        found.filter(|it| it.0.is_code && it.1 < MAX_FUNCTION_BYTES).map(|it| it.2)
    }

    /// Without privilege every address is 0, and the list comes out empty.
    /// `anchor` is a symbol and its address in the boot that is to be named.
    pub fn parse(text: String, anchor: Option<&(String, u64)>) -> Self {
        let symbol = |line: &str| {
            let (address, rest) =
                line.trim_start_matches('\u{feff}').trim().split_once(char::is_whitespace)?;
            let (kind, rest) = rest.trim_start().split_once(char::is_whitespace)?;
            let start = rest.trim_start().as_ptr().addr() - text.as_ptr().addr();
            let address = u64::from_str_radix(address, 16).ok().filter(|&it| it != 0)?;
            Some(Symbol {
                address,
                is_code: matches!(kind, "t" | "T" | "w" | "W"),
                rest: start..start + rest.trim_start().len(),
            })
        };
        let mut symbols: Vec<_> = text.lines().filter_map(symbol).collect();
        symbols.sort_by_key(|symbol| symbol.address);
        let moved = anchor.and_then(|(name, then)| {
            Some(
                symbols
                    .iter()
                    .find(|it| text[it.rest.clone()] == **name)?
                    .address
                    .wrapping_sub(*then),
            )
        });
        Self { shift: moved.unwrap_or(0), text, symbols }
    }

    pub fn is_empty(&self) -> bool {
        self.symbols.is_empty()
    }

    /// The symbol at or before an address, how far before, and its module.
    fn nearest(&self, address: u64) -> Option<(&Symbol, u64, &str, Option<&str>)> {
        let address = address.wrapping_add(self.shift);
        let symbol =
            self.symbols[..self.symbols.partition_point(|it| it.address <= address)].last()?;
        let mut words = self.text[symbol.rest.clone()].split_whitespace();
        let (name, module) = (words.next()?, words.next().map(|it| it.trim_matches(['[', ']'])));
        // Modules move by other amounts than the kernel does.
        (module.is_none() || self.shift == 0).then_some((
            symbol,
            address - symbol.address,
            name,
            module,
        ))
    }

    /// The function that a return address is in, how far into it, and its module.
    pub fn caller(&self, return_address: u64) -> Option<(&str, u64, Option<&str>)> {
        let (symbol, offset, name, module) = self.nearest(return_address.wrapping_sub(1))?;
        let function = name.split('.').next()?;
        (symbol.is_code && offset < MAX_FUNCTION_BYTES).then_some((function, offset + 1, module))
    }

    /// The variable that starts exactly here.
    pub fn variable(&self, address: u64) -> Option<String> {
        self.nearest(address)
            .filter(|(symbol, offset, ..)| !symbol.is_code && *offset == 0)
            .map(|it| it.2.to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_from_another_boot_names_the_kernel_but_not_its_modules() {
        let text =
            "2000 T _text\r\n2100 t wait.isra.0\n\n3000 D tasklist_lock\n9000 t sync\t[xfs]\n";
        let list = Kallsyms::parse(text.into(), Some(&("_text".into(), 0x1000)));
        assert_eq!([0x1110, 0x8010].map(|it| list.caller(it)), [Some(("wait", 0x10, None)), None]);
        assert_eq!(
            [0x2000, 0x2008].map(|it| list.variable(it)),
            [Some("tasklist_lock".into()), None]
        );
    }
}
