"""The experiments of Abbas and Al-Rayif (IIETA, 2025), and our other measurements of federated training."""
