"""A fleet of sensors across machines. The only importer of Flower."""
