export { PrismaPg } from "@prisma/adapter-pg";
export { defineContract, postgres15, postgresDriver } from "@prisma/orm-postgres/contract-builder";
export { default as prisma8 } from "@prisma/orm-postgres/runtime";
export { PrismaClient } from "./dist/index.js";
