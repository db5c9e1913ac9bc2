//! The `LatentModel` methods that a wrapper of a mixture takes from the mixture unchanged.

/// Implements the methods that depend only on the columns and the family, by calling those of `self.$field`.
macro_rules! forward_data_methods {
    ($field:ident) => {
        fn bind<'a>(&self, data: &'a (impl Observations + ?Sized)) -> Result<Dataset<'a>> {
            self.$field.bind(data)
        }

        fn bind_for_scoring<'a>(
            &self,
            data: &'a (impl Observations + ?Sized),
        ) -> Result<Dataset<'a>> {
            self.$field.bind_for_scoring(data)
        }

        fn prepare_data(&self, data: &mut Dataset<'_>, usage: DataUsage) -> Result<()> {
            self.$field.prepare_data(data, usage)
        }

        fn column_schema(&self) -> Option<&Schema> {
            LatentModel::column_schema(&self.$field)
        }

        fn has_newton_step(&self) -> bool {
            self.$field.has_newton_step()
        }

        fn needs_floor(&self) -> bool {
            self.$field.needs_floor()
        }

        fn supports_single_precision(&self, data: &Dataset<'_>) -> bool {
            self.$field.supports_single_precision(data)
        }
    };
}

pub(super) use forward_data_methods;
