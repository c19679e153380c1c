"""Build charts as backend-independent figures, and render them as SVG."""
