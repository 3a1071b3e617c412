//! Takes custom options out of a file. They do not bear on its messages' bytes, and the compiler
//! follows the nesting of their values until the stack ends.

use prost_reflect::prost_types::{DescriptorProto, EnumDescriptorProto, FileDescriptorProto};

macro_rules! strip {
    ($($holders:expr),*) => {$(
        for options in $holders.into_iter().filter_map(|it| it.options.as_mut()) {
            options.uninterpreted_option.retain(|option| {
                option.aggregate_value.is_none() && !option.name.iter().any(|it| it.is_extension)
            });
        }
    )*};
}

pub(super) fn strip_custom_options(file: &mut FileDescriptorProto) {
    file.service.clear();
    strip!([&mut *file], &mut file.extension);
    file.message_type.iter_mut().for_each(strip_message);
    file.enum_type.iter_mut().for_each(strip_enum);
}

fn strip_message(message: &mut DescriptorProto) {
    strip!([&mut *message], &mut message.field, &mut message.oneof_decl);
    strip!(&mut message.extension, &mut message.extension_range);
    message.nested_type.iter_mut().for_each(strip_message);
    message.enum_type.iter_mut().for_each(strip_enum);
}

fn strip_enum(of: &mut EnumDescriptorProto) {
    strip!([&mut *of], &mut of.value);
}
