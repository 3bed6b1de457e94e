description: The customers with the most revenue in a year.
published: true
inputs:
  year: {type: integer, description: The business year}
  count: {type: integer, description: How many customers, default: 3}
query:
  table: 4AM_SALES
  parameters: {P_YEAR: $year}
  columns: [CUSTOMER_NAME, NET_AMOUNT]
  sort_column: NET_AMOUNT
  sort_direction: desc
  limit: $count
