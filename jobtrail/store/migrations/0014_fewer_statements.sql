-- Whoever queues work for new facts writes to `arrivals` too. A view did that, and tripled the cost of every write to the queue.
ALTER TABLE arrivals MODIFY COLUMN day DEFAULT toDate(newest), MODIFY COLUMN arrived DEFAULT now();
DROP VIEW IF EXISTS arrivals_from_marks;
