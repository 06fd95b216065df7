//! One name or several.

/// One lock name or template, or several that are taken together as by
/// [`Client::lock_all`](distlock::Client::lock_all): a string, or an array or `Vec` of strings.
pub trait Names: sealed::Sealed {}

impl<T: sealed::Sealed> Names for T {}

pub(super) mod sealed {
    pub trait Sealed {
        fn into_names(self) -> Vec<String>;
    }

    impl Sealed for String {
        fn into_names(self) -> Vec<String> {
            vec![self]
        }
    }

    impl Sealed for &String {
        fn into_names(self) -> Vec<String> {
            vec![self.clone()]
        }
    }

    impl Sealed for &str {
        fn into_names(self) -> Vec<String> {
            vec![self.to_owned()]
        }
    }

    impl<S: Into<String>> Sealed for Vec<S> {
        fn into_names(self) -> Vec<String> {
            self.into_iter().map(Into::into).collect()
        }
    }

    impl<S: Into<String>, const N: usize> Sealed for [S; N] {
        fn into_names(self) -> Vec<String> {
            Vec::from(self).into_names()
        }
    }
}
