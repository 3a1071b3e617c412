/// `Debug` for an operator: its input, without its closures or the messages that it holds.
macro_rules! debug_input {
    ($name:ident<S $(, $param:ident)*>) => {
        impl<S: ::std::fmt::Debug $(, $param)*> ::std::fmt::Debug for $name<S $(, $param)*> {
            fn fmt(&self, f: &mut ::std::fmt::Formatter<'_>) -> ::std::fmt::Result {
                f.debug_struct(stringify!($name))
                    .field("input", &self.input)
                    .finish_non_exhaustive()
            }
        }
    };
}

/// `control` and `holds` for an operator that holds no messages of its own.
macro_rules! delegate_to_input {
    () => {
        fn control(&self) -> $crate::Control {
            self.input.control()
        }

        fn holds(&self, assignment: &$crate::adapter::Assignment) -> bool {
            self.input.holds(assignment)
        }
    };
}

pub(crate) use {debug_input, delegate_to_input};
