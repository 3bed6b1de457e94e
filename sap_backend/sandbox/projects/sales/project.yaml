name: Sales
description: Orders, revenue and margins for the sales analysts.
environment: PRD
space: SALES
members: [sales-analysts, "key:sandbox"]

tables:
  - name: 4AM_SALES
    description: Revenue and profit of one year, by customer, product and sales organisation.
    # A data access control lies upstream, so the project must say whose rows are whose.
    all_rows: true
    hidden_columns:
      COST_AMOUNT: controlling
      GROSS_PROFIT: controlling

  - name: 3VF_SALES_ORDER
    description: One row for each order line.
    hidden_columns: [COST_AMOUNT, MARGIN]
    row_filters:
      "*": {SALES_ORG: "1000"}
      controlling: all

  - name: 3VR_CUSTOMER_MARGIN
    access_tags: [controlling]
