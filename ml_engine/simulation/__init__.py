"""Plans, logs, portal images, scans and phantoms with known answers. All of it is simulated."""
