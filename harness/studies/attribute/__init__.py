"""Which passage carries an effect."""
