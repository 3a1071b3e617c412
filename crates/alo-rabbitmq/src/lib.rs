//! RabbitMQ for alo.
