"""From Kafka or a file to stored facts."""
