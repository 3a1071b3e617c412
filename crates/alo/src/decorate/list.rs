//! Lists of decorators: those given explicitly, and those that linked crates register.

use std::any::type_name;
use std::fmt;
use std::sync::Arc;

use foldhash::HashSet;
pub use inventory::submit;

use super::Decorator;

/// Decorators, in the order in which they see each message.
#[derive(Clone, Default)]
pub struct Decorators(Vec<Prototype>);

#[derive(Clone)]
struct Prototype {
    name: &'static str,
    make: Arc<dyn Fn() -> Box<dyn Decorator> + Send + Sync>,
}

impl Decorators {
    /// No decorators, not even the registered ones.
    pub fn none() -> Self {
        Self::default()
    }

    /// Those that linked crates have named in [`register_decorator!`](crate::register_decorator),
    /// by ascending order and then by name.
    pub fn registered() -> Self {
        let mut all: Vec<_> = inventory::iter::<Registration>().collect();
        // The linker's order changes from build to build.
        all.sort_by_key(|registration| (registration.order, registration.name));
        let mut names = HashSet::default();
        all.retain(|registration| names.insert(registration.name));
        (all.iter()).fold(Self::none(), |list, each| list.with((each.make)()))
    }

    /// Adds a decorator, or a list of them, after the others.
    #[must_use]
    pub fn with(mut self, more: impl Into<Decorators>) -> Self {
        self.0.append(&mut more.into().0);
        self
    }

    /// The clones for one source.
    pub(super) fn instances(&self) -> Vec<Box<dyn Decorator>> {
        self.0.iter().map(|prototype| (prototype.make)()).collect()
    }
}

impl<D: Decorator + Clone + Sync> From<D> for Decorators {
    fn from(decorator: D) -> Self {
        Self(vec![Prototype {
            name: type_name::<D>(),
            make: Arc::new(move || Box::new(decorator.clone())),
        }])
    }
}

impl fmt::Debug for Decorators {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self.0.iter().map(|prototype| prototype.name);
        f.debug_list().entries(names).finish()
    }
}

/// What [`register_decorator!`](crate::register_decorator) expands to. Not for use by hand.
#[derive(Debug)]
pub struct Registration {
    name: &'static str,
    order: i32,
    make: fn() -> Decorators,
}

impl Registration {
    #[doc(hidden)]
    pub const fn new(name: &'static str, order: i32, make: fn() -> Decorators) -> Self {
        Self { name, order, make }
    }
}

inventory::collect!(Registration);

/// Applies a decorator to every source in the program that is given none with
/// [`decorate`](crate::AloStream::decorate). Write it outside any function, in any linked crate.
///
/// Registered decorators apply by ascending `order`, and then by `name`. A name that is registered
/// more than once applies once. The last argument is evaluated for each source.
///
/// ```
/// use alo::decorate::{Arrival, Decorator};
///
/// #[derive(Clone)]
/// struct Audit;
///
/// impl Decorator for Audit {
///     fn decorate(&mut self, arrival: &mut Arrival<'_>) {
///         let origin = arrival.as_ack().origin();
///         arrival.on_settle(move |outcome| println!("{origin:?}: {outcome:?}"));
///     }
/// }
///
/// alo::register_decorator!(name = "audit", order = 0, Audit);
/// # fn main() {}
/// ```
#[macro_export]
macro_rules! register_decorator {
    (name = $name:expr, order = $order:expr, $decorator:expr $(,)?) => {
        $crate::decorate::submit! {
            $crate::decorate::Registration::new($name, $order, || {
                $crate::decorate::Decorators::from($decorator)
            })
        }
    };
}
