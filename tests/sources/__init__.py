"""Tables on files, connections and streams, on real processes."""
