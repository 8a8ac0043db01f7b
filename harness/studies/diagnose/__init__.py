"""Why a comparison came out as it did, from its records alone."""
