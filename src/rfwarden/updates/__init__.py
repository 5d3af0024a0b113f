"""What coordinator and sensors exchange, and how it is combined. No I/O."""
