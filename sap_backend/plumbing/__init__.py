"""What any service needs and that knows nothing of Datasphere: files, logs, rate limits, asyncio helpers."""
