description: What the best customer of a year bought.
published: true
inputs:
  year: integer
steps:
  - id: best
    query:
      table: 4AM_SALES
      parameters: {P_YEAR: $year}
      columns: [CUSTOMER_ID, CUSTOMER_NAME, NET_AMOUNT]
      sort_column: NET_AMOUNT
      sort_direction: desc
      limit: 1
  - id: products
    query:
      table: 4AM_SALES
      parameters: {P_YEAR: $year}
      filters: {CUSTOMER_ID: $best.CUSTOMER_ID}
      columns: [PRODUCT_NAME, QUANTITY, NET_AMOUNT]
