mod answers;
mod settings;
mod sockets;
