"""Matrix products and attention, each by the fastest operators that this torch and processor have."""
